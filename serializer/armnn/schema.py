"""The tables of an .armnn file. They keep the slots, tags and defaults of Arm NN's own schema."""

from dataclasses import field

from armconv.serializer.armnn import descriptors, lstm_weights
from armconv.serializer.armnn.slots import I32, U32, BindableLayerBase, ConstTensor, LayerBase
from armconv.serializer.tables import Foreign

IDENTIFIER = b"ARMN"


class LayerTable(Foreign):
    base: LayerBase = field(default=LayerBase(), kw_only=True)


class Activation(LayerTable):
    descriptor: descriptors.ActivationDescriptor


class Addition(LayerTable): ...


class BatchToSpaceNd(LayerTable):
    descriptor: descriptors.BatchToSpaceNdDescriptor


class BatchNormalization(LayerTable):
    descriptor: descriptors.BatchNormalizationDescriptor
    mean: ConstTensor
    variance: ConstTensor
    beta: ConstTensor
    gamma: ConstTensor


class Constant(LayerTable):
    input: ConstTensor


class Convolution2d(LayerTable):
    descriptor: descriptors.Convolution2dDescriptor
    weights: ConstTensor | None = None
    biases: ConstTensor | None = None


class DepthwiseConvolution2d(LayerTable):
    descriptor: descriptors.Convolution2dDescriptor
    weights: ConstTensor | None = None
    biases: ConstTensor | None = None


class FullyConnected(LayerTable):
    descriptor: descriptors.FullyConnectedDescriptor
    weights: ConstTensor | None = None
    biases: ConstTensor | None = None


class Input(Foreign):
    base: BindableLayerBase


class Multiplication(LayerTable): ...


class Output(Foreign):
    base: BindableLayerBase


class Permute(LayerTable):
    descriptor: descriptors.PermuteDescriptor


class Pooling2d(LayerTable):
    descriptor: descriptors.Pooling2dDescriptor


class Reshape(LayerTable):
    descriptor: descriptors.ReshapeDescriptor


class Softmax(LayerTable):
    descriptor: descriptors.SoftmaxDescriptor


class SpaceToBatchNd(LayerTable):
    descriptor: descriptors.SpaceToBatchNdDescriptor


class Division(LayerTable): ...


class Minimum(LayerTable): ...


class Equal(LayerTable): ...


class Maximum(LayerTable): ...


class Normalization(LayerTable):
    descriptor: descriptors.NormalizationDescriptor


class Pad(LayerTable):
    descriptor: descriptors.PadDescriptor


class Rsqrt(LayerTable): ...


class Floor(LayerTable): ...


class Greater(LayerTable): ...


class ResizeBilinear(LayerTable):
    descriptor: descriptors.ResizeBilinearDescriptor


class Subtraction(LayerTable): ...


class StridedSlice(LayerTable):
    descriptor: descriptors.StridedSliceDescriptor


class Gather(LayerTable):
    descriptor: descriptors.GatherDescriptor


class Mean(LayerTable):
    descriptor: descriptors.MeanDescriptor


class Merger(LayerTable):
    descriptor: descriptors.OriginsDescriptor


class L2Normalization(LayerTable):
    descriptor: descriptors.L2NormalizationDescriptor


class Splitter(LayerTable):
    descriptor: descriptors.SplitterDescriptor


class DetectionPostProcess(LayerTable):
    descriptor: descriptors.DetectionPostProcessDescriptor
    anchors: ConstTensor


class Lstm(LayerTable):
    descriptor: descriptors.LstmDescriptor
    input_params: lstm_weights.LstmInputParams


class QuantizedLstm(LayerTable):
    input_params: lstm_weights.QuantizedLstmInputParams


class Quantize(LayerTable): ...


class Dequantize(LayerTable): ...


class Merge(LayerTable): ...


class Switch(LayerTable): ...


class Concat(LayerTable):
    descriptor: descriptors.OriginsDescriptor


class SpaceToDepth(LayerTable):
    descriptor: descriptors.SpaceToDepthDescriptor


class Prelu(LayerTable): ...


class TransposeConvolution2d(LayerTable):
    descriptor: descriptors.TransposeConvolution2dDescriptor
    weights: ConstTensor | None = None
    biases: ConstTensor | None = None


class Resize(LayerTable):
    descriptor: descriptors.ResizeDescriptor


class Stack(LayerTable):
    descriptor: descriptors.StackDescriptor


class Abs(LayerTable): ...


class ArgMinMax(LayerTable):
    descriptor: descriptors.ArgMinMaxDescriptor


class Slice(LayerTable):
    descriptor: descriptors.SliceDescriptor


class DepthToSpace(LayerTable):
    descriptor: descriptors.SpaceToDepthDescriptor


class InstanceNormalization(LayerTable):
    descriptor: descriptors.InstanceNormalizationDescriptor


class LogSoftmax(LayerTable):
    descriptor: descriptors.LogSoftmaxDescriptor


class Comparison(LayerTable):
    descriptor: descriptors.ComparisonDescriptor


class StandIn(LayerTable):
    descriptor: descriptors.StandInDescriptor


class ElementwiseUnary(LayerTable):
    descriptor: descriptors.ElementwiseUnaryDescriptor


class Transpose(LayerTable):
    descriptor: descriptors.TransposeDescriptor


class QLstm(LayerTable):
    descriptor: descriptors.QLstmDescriptor
    input_params: lstm_weights.QLstmInputParams


class Fill(LayerTable):
    descriptor: descriptors.FillDescriptor


class Rank(LayerTable): ...


class LogicalBinary(LayerTable):
    descriptor: descriptors.LogicalBinaryDescriptor


class Reduce(LayerTable):
    descriptor: descriptors.ReduceDescriptor


class Cast(LayerTable): ...


class Shape(LayerTable): ...


class UnidirectionalSequenceLstm(LayerTable):
    descriptor: descriptors.UnidirectionalSequenceLstmDescriptor
    input_params: lstm_weights.LstmInputParams


class ChannelShuffle(LayerTable):
    descriptor: descriptors.ChannelShuffleDescriptor


class Convolution3d(LayerTable):
    descriptor: descriptors.Convolution3dDescriptor


class Pooling3d(LayerTable):
    descriptor: descriptors.Pooling3dDescriptor


class GatherNd(LayerTable): ...


class BatchMatMul(LayerTable):
    descriptor: descriptors.BatchMatMulDescriptor


class ElementwiseBinary(LayerTable):
    descriptor: descriptors.ElementwiseBinaryDescriptor


class ReverseV2(LayerTable): ...


class Tile(LayerTable):
    descriptor: descriptors.TileDescriptor


class AnyLayer(Foreign):
    # In the order of the tags. Those after Rank are newer than release 20.08.
    # fmt: off
    layer: (
        Activation | Addition | BatchToSpaceNd | BatchNormalization | Constant | Convolution2d | DepthwiseConvolution2d
        | FullyConnected | Input | Multiplication | Output | Permute | Pooling2d | Reshape | Softmax | SpaceToBatchNd
        | Division | Minimum | Equal | Maximum | Normalization | Pad | Rsqrt | Floor | Greater | ResizeBilinear
        | Subtraction | StridedSlice | Gather | Mean | Merger | L2Normalization | Splitter | DetectionPostProcess | Lstm
        | QuantizedLstm | Quantize | Dequantize | Merge | Switch | Concat | SpaceToDepth | Prelu
        | TransposeConvolution2d | Resize | Stack | Abs | ArgMinMax | Slice | DepthToSpace | InstanceNormalization
        | LogSoftmax | Comparison | StandIn | ElementwiseUnary | Transpose | QLstm | Fill | Rank | LogicalBinary
        | Reduce | Cast | Shape | UnidirectionalSequenceLstm | ChannelShuffle | Convolution3d | Pooling3d | GatherNd
        | BatchMatMul | ElementwiseBinary | ReverseV2 | Tile
    )
    # fmt: on


class FeatureVersions(Foreign):
    binding_ids_scheme: U32 = 0
    weights_layout_scheme: U32 = 0
    constant_tensors_as_inputs: U32 = 0


class SerializedGraph(Foreign):
    layers: tuple[AnyLayer, ...] = ()
    input_ids: tuple[I32, ...] = ()
    output_ids: tuple[I32, ...] = ()
    feature_versions: FeatureVersions | None = None
