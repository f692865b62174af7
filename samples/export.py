"""Write the trained digit classifier in each source format, with its batch norm left unfolded."""

import flatbuffers
import numpy as np
import onnx
import tflite

Arrays = dict[str, np.ndarray]
EPSILON = 1e-5


def _channels_first(model: Arrays) -> Arrays:
    dense = model["dense"].reshape(10, 16, -1).swapaxes(1, 2).reshape(10, -1)
    return model | {"kernels": model["kernels"].reshape(-1, 1, 3, 3), "dense": dense}


def onnx_model(model: Arrays) -> bytes:
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        digits (float[1, 1, 8, 8] image) => (float[1, 10] probabilities) {
            scaled = Mul(image, scale)
            conv = Conv<pads = [1, 1, 1, 1], kernel_shape = [3, 3]>(scaled, kernels)
            norm = BatchNormalization(conv, gamma, beta, mean, variance)
            relu = Relu(norm)
            pool = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(relu)
            features = Flatten(pool)
            logits = Gemm<transB = 1>(features, dense, bias)
            probabilities = Softmax(logits)
        }""")
    for node in proto.graph.node:
        node.name = node.output[0]
    weights = _channels_first(model) | {"scale": np.array(1 / 255, np.float32)}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return proto.SerializeToString()


def prototxt(model: Arrays) -> str:
    return f"""name: "digits"
layer {{ name: "image" type: "Input" top: "image" input_param {{ shape {{ dim: 1 dim: 1 dim: 8 dim: 8 }} }} }}
layer {{ name: "scaled" type: "Power" bottom: "image" top: "scaled" power_param {{ scale: {1 / 255:.9f} }} }}
layer {{
  name: "conv" type: "Convolution" bottom: "scaled" top: "conv"
  convolution_param {{ num_output: {len(model["kernels"])} kernel_size: 3 pad: 1 bias_term: false }}
}}
layer {{ name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }}
layer {{ name: "scale" type: "Scale" bottom: "conv" top: "conv" scale_param {{ bias_term: true }} }}
layer {{ name: "relu" type: "ReLU" bottom: "conv" top: "conv" }}
layer {{ name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param {{ kernel_size: 2 stride: 2 }} }}
layer {{ name: "logits" type: "InnerProduct" bottom: "pool" top: "logits" inner_product_param {{ num_output: 10 }} }}
layer {{ name: "probabilities" type: "Softmax" bottom: "logits" top: "probabilities" }}
"""


def caffemodel(model: Arrays) -> bytes:
    weights = _channels_first(model)
    return encode_caffemodel(
        {
            "conv": [weights["kernels"]],
            "norm": [weights["mean"], weights["variance"], np.ones(1)],
            "scale": [weights["gamma"], weights["beta"]],
            "logits": [weights["dense"], weights["bias"]],
        }
    )


def encode_caffemodel(layers: dict[str, list[np.ndarray]]) -> bytes:
    def varint(number: int) -> bytes:
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)

    def field(number: int, *parts: bytes) -> bytes:
        return varint(number << 3 | 2) + varint(sum(map(len, parts))) + b"".join(parts)

    def blob(value: np.ndarray) -> bytes:
        return field(7, field(5, value.astype("<f4").tobytes()), field(7, field(1, *map(varint, value.shape))))

    return b"".join(field(100, field(1, name.encode()), *map(blob, blobs)) for name, blobs in layers.items())


def tflite_model(model: Arrays) -> bytes:
    """TFLite has no batch norm operator, so that is a MUL and an ADD."""
    b = flatbuffers.Builder()

    def table(kind: str, /, **fields: object) -> int:
        getattr(tflite, f"{kind}Start")(b)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(b, value)
        return b.EndObject()

    def tables(offsets: list[int]) -> int:
        b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    def integers(values: object) -> int:
        return b.CreateNumpyVector(np.array(values, np.int32))

    def buffer(value: np.ndarray) -> int:
        b.Prep(16, value.nbytes)
        return table("Buffer", Data=b.CreateNumpyVector(np.frombuffer(value.tobytes(), np.uint8)))

    gain = model["gamma"] / np.sqrt(model["variance"] + EPSILON)
    constants = {
        "scale": np.array([1 / 255], np.float32),
        "kernels": model["kernels"].reshape(-1, 3, 3, 1),
        "no_bias": np.zeros_like(gain),
        "gain": gain,
        "offset": model["beta"] - model["mean"] * gain,
        "dense": model["dense"],
        "bias": model["bias"],
    }
    maps, pool = (1, 8, 8, len(gain)), {"StrideH": 2, "StrideW": 2, "FilterHeight": 2, "FilterWidth": 2}
    operators = [
        ("scaled", (1, 8, 8, 1), "MUL", "image scale", "MulOptions", {}),
        ("conv", maps, "CONV_2D", "scaled kernels no_bias", "Conv2DOptions", {"StrideH": 1, "StrideW": 1}),
        ("gained", maps, "MUL", "conv gain", "MulOptions", {}),
        ("relu", maps, "ADD", "gained offset", "AddOptions", {"FusedActivationFunction": 1}),
        ("pool", (1, 4, 4, len(gain)), "MAX_POOL_2D", "relu", "Pool2DOptions", pool),
        ("logits", (1, 10), "FULLY_CONNECTED", "pool dense bias", "FullyConnectedOptions", {}),
        ("probabilities", (1, 10), "SOFTMAX", "logits", "SoftmaxOptions", {"Beta": 1.0}),
    ]
    shapes = {"image": (1, 8, 8, 1)} | {name: x.shape for name, x in constants.items()}
    shapes |= {name: shape for name, shape, *_ in operators}
    index = {name: number for number, name in enumerate(shapes)}
    tensors = [
        table("Tensor", Name=b.CreateString(name), Shape=integers(shape), Buffer=index[name] * (name in constants))
        for name, shape in shapes.items()
    ]
    codes, nodes = [], []
    for name, _, operator, inputs, options, fields in operators:
        code = getattr(tflite.BuiltinOperator, operator)
        codes.append(table("OperatorCode", BuiltinCode=code, DeprecatedBuiltinCode=code))
        nodes.append(
            table(
                "Operator",
                OpcodeIndex=len(nodes),
                Inputs=integers([index[tensor] for tensor in inputs.split()]),
                Outputs=integers([index[name]]),
                BuiltinOptionsType=getattr(tflite.BuiltinOptions, options),
                BuiltinOptions=table(options, **fields),
            )
        )
    ends = {"Inputs": integers([0]), "Outputs": integers([index["probabilities"]])}
    graph = table("SubGraph", Tensors=tables(tensors), Operators=tables(nodes), **ends)
    buffers = tables([table("Buffer"), *map(buffer, constants.values())])
    b.Finish(
        table("Model", Version=3, OperatorCodes=tables(codes), Subgraphs=tables([graph]), Buffers=buffers), b"TFL3"
    )
    return bytes(b.Output())
