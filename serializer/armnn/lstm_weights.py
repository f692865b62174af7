"""The weights of Arm NN's LSTM layers. Each of the three lists them in an order of its own."""

from armconv.serializer.armnn.slots import ConstTensor
from armconv.serializer.tables import Foreign


class _Gates(Foreign):
    """The first slots of Lstm and QLstm."""

    input_to_forget_weights: ConstTensor | None = None
    input_to_cell_weights: ConstTensor | None = None
    input_to_output_weights: ConstTensor | None = None
    recurrent_to_forget_weights: ConstTensor | None = None
    recurrent_to_cell_weights: ConstTensor | None = None
    recurrent_to_output_weights: ConstTensor | None = None
    forget_gate_bias: ConstTensor | None = None
    cell_bias: ConstTensor | None = None
    output_gate_bias: ConstTensor | None = None
    input_to_input_weights: ConstTensor | None = None
    recurrent_to_input_weights: ConstTensor | None = None


class LstmInputParams(_Gates):
    cell_to_input_weights: ConstTensor | None = None
    input_gate_bias: ConstTensor | None = None
    projection_weights: ConstTensor | None = None
    projection_bias: ConstTensor | None = None
    cell_to_forget_weights: ConstTensor | None = None
    cell_to_output_weights: ConstTensor | None = None
    input_layer_norm_weights: ConstTensor | None = None
    forget_layer_norm_weights: ConstTensor | None = None
    cell_layer_norm_weights: ConstTensor | None = None
    output_layer_norm_weights: ConstTensor | None = None


class QLstmInputParams(_Gates):
    input_gate_bias: ConstTensor | None = None
    projection_weights: ConstTensor | None = None
    projection_bias: ConstTensor | None = None
    cell_to_input_weights: ConstTensor | None = None
    cell_to_forget_weights: ConstTensor | None = None
    cell_to_output_weights: ConstTensor | None = None
    input_layer_norm_weights: ConstTensor | None = None
    forget_layer_norm_weights: ConstTensor | None = None
    cell_layer_norm_weights: ConstTensor | None = None
    output_layer_norm_weights: ConstTensor | None = None


class QuantizedLstmInputParams(Foreign):
    input_to_input_weights: ConstTensor | None = None
    input_to_forget_weights: ConstTensor | None = None
    input_to_cell_weights: ConstTensor | None = None
    input_to_output_weights: ConstTensor | None = None
    recurrent_to_input_weights: ConstTensor | None = None
    recurrent_to_forget_weights: ConstTensor | None = None
    recurrent_to_cell_weights: ConstTensor | None = None
    recurrent_to_output_weights: ConstTensor | None = None
    input_gate_bias: ConstTensor | None = None
    forget_gate_bias: ConstTensor | None = None
    cell_bias: ConstTensor | None = None
    output_gate_bias: ConstTensor | None = None
