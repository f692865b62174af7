"""Seeded random ONNX models, made to provoke mistakes in fusion, layout and memory planning."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Value:
    """An NCHW tensor, with its shape for the sample inputs."""

    name: str
    shape: tuple[int, ...]


def random_model(seed, steps=12):
    """A model and sample inputs. Every third model declares its batch, or its image size too, as dynamic."""
    maker = _Maker(seed)
    for _ in range(steps):
        maker.step()
    return maker.finish()


def reference_outputs(model, inputs):
    """What ONNX Runtime computes with its own optimisations off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse, options.intra_op_num_threads, options.log_severity_level = False, 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([y.name for y in model.graph.output], session.run(None, inputs), strict=True))


class _Maker:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.initializers, self.shared = [], [], {}
        self.dynamic_axes = self.pick([0], [0, 2, 3]) if seed % 3 == 0 else []
        sizes = [self.pick(4, 6, 8)] * 3 if self.chance(0.4) else [self.pick(1, 3, 4, 8, 17), *self.integers(3, 12, 2)]
        self.values = [Value("x", (self.pick(1, 1, 2, 3), *sizes))]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def integers(self, lowest, highest, count):
        return self.rng.integers(lowest, highest + 1, count).tolist()

    def constant(self, value, dtype=np.float32):
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weights(self, *shape, fan_in=1):
        """Often one that another layer has already."""
        if shape not in self.shared or self.chance(0.5):
            self.shared[shape] = self.constant(self.rng.standard_normal(shape) / np.sqrt(fan_in))
        return self.shared[shape]

    def op(self, kind, *inputs, **attributes):
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def step(self):
        x = self.values[-1] if self.chance(0.75) else self.pick(*self.values)
        makers = [self.conv, self.activation, self.arithmetic, self.batch_norm] * 3
        makers += [self.deconv, self.pool, self.pad, self.residual, self.residual, self.concat, self.slice, self.excite]
        makers += [self.shuffle, self.transpose, self.resize, self.softmax, self.matmul, self.layer_norm]
        name, shape = self.pick(*makers)(x)
        self.values.append(Value(name, tuple(shape)))

    def window(self, x, dilate):
        """Attributes of a window that fits, and the sizes that it gives."""
        kernel = [self.pick(*(k for k in (1, 2, 3, 3, 5) if k <= size)) for size in x.shape[2:]]
        kernel = [min(kernel)] * 2 if self.chance(0.7) else kernel
        dilation = 2 if dilate and self.chance(0.2) and 2 * max(kernel) <= min(x.shape[2:]) else 1
        strides = [self.pick(1, 1, 2)] * 2 if self.chance(0.8) else self.integers(1, 3, 2)
        pads = [k // 2 for k in kernel * 2] if self.chance(0.5) else [self.pick(0, k // 2) for k in kernel * 2]
        sizes = [
            (x.shape[2 + i] + pads[i] + pads[2 + i] - (kernel[i] - 1) * dilation - 1) // strides[i] + 1 for i in (0, 1)
        ]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        return attributes | ({"dilations": [dilation] * 2} if dilate else {}), sizes

    def channels(self, x):
        """(groups, filters)"""
        c = x.shape[1]
        groups = self.pick(1, 1, c, 2 - c % 2)
        return groups, groups * (self.pick(1, 1, 2) if groups > 2 else self.pick(c, 1, 3, 4, 9, 16))

    def conv(self, x):
        (attributes, sizes), (groups, filters) = self.window(x, dilate=True), self.channels(x)
        shape = (x.shape[1] // groups, *attributes["kernel_shape"])
        inputs = [self.weights(filters, *shape, fan_in=np.prod(shape)), self.weights(filters)][: self.pick(1, 2)]
        return self.op("Conv", x.name, *inputs, group=groups, **attributes), (x.shape[0], filters, *sizes)

    def deconv(self, x):
        (n, c, h, w), (groups, filters) = x.shape, self.channels(x)
        kernel, stride = self.pick(2, 3), 1 if h * w > 150 else 2
        weights = self.weights(c, filters // groups, kernel, kernel, fan_in=c // groups * kernel)
        y = self.op("ConvTranspose", x.name, weights, group=groups, strides=[stride] * 2, pads=[0, 1, 1, 0])
        return y, (n, filters, *((size - 1) * stride + kernel - 1 for size in (h, w)))

    def pool(self, x):
        attributes, sizes = self.window(x, dilate=False)
        kind, counting = self.pick(("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
        return self.op(kind, x.name, **attributes, **counting), (*x.shape[:2], *sizes)

    def pad(self, x):
        top, left, bottom, right = self.integers(0, 2, 4)
        widths, fill = self.ints(0, 0, top, left, 0, 0, bottom, right), self.constant(self.pick(0, 0, 0, 0.5))
        y = self.op("Pad", x.name, widths, fill, mode=self.pick("constant", "constant", "edge"))
        return y, (*x.shape[:2], x.shape[2] + top + bottom, x.shape[3] + left + right)

    def activation(self, x):
        kind = self.pick("Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Elu", "Clip", "PRelu", "SiLU")
        if kind == "SiLU":
            return self.op("Mul", x.name, self.op("Sigmoid", x.name)), x.shape
        if kind == "Clip":
            return self.op(kind, x.name, self.constant(-0.5), self.constant(1.5)), x.shape
        return self.op(kind, x.name, *([self.weights(x.shape[1], 1, 1)] if kind == "PRelu" else [])), x.shape

    def arithmetic(self, x):
        _, c, h, w = x.shape
        shape, kind = (
            self.pick((), (c, 1, 1), (1, c, 1, 1), (w,), (h, 1), (c, h, w)),
            self.pick("Add", "Sub", "Mul", "Div"),
        )
        constant = self.constant(self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([-1, 1], shape))
        operands = (constant, x.name) if kind != "Div" and self.chance(0.3) else (x.name, constant)
        return self.op(kind, *operands), x.shape

    def batch_norm(self, x):
        c = x.shape[1]
        statistics = [self.weights(c), self.weights(c), self.weights(c), self.constant(self.rng.uniform(0.5, 2, c))]
        return self.op("BatchNormalization", x.name, *statistics), x.shape

    def residual(self, x):
        other = self.pick(*(y for y in self.values if y.shape == x.shape))
        return self.op(self.pick("Add", "Add", "Mul", "Max"), x.name, other.name), x.shape

    def concat(self, x):
        axis = self.pick(1, 1, 1, 2, 3)
        fitting = [y for y in self.values if np.array_equal(np.delete(y.shape, axis), np.delete(x.shape, axis))]
        parts, shape = [x, *(self.pick(*fitting) for _ in range(self.pick(1, 2)))], list(x.shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("Concat", *(part.name for part in parts), axis=axis), shape

    def slice(self, x):
        axis, step, shape = self.pick(1, 1, 2, 3), self.pick(1, 1, 2), list(x.shape)
        start = self.pick(0, shape[axis] // 2)
        shape[axis] = len(range(start, shape[axis], step))
        return self.op("Slice", x.name, *map(self.ints, (start, 2**31, axis, step))), shape

    def excite(self, x):
        c = x.shape[1]
        means = self.op("Flatten", self.op("GlobalAveragePool", x.name))
        gate = self.op("Sigmoid", self.op("Gemm", means, self.weights(c, c, fan_in=c), self.weights(c), transB=1))
        return self.op("Mul", x.name, self.op("Unsqueeze", gate, self.ints(2, 3))), x.shape

    def shuffle(self, x):
        groups, shape = 2 - x.shape[1] % 2, self.op("Shape", x.name)
        image = self.op("Slice", shape, self.ints(2), self.ints(4))
        split = self.op("Concat", self.ints(0, groups, x.shape[1] // groups), image, axis=0)
        swapped = self.op("Transpose", self.op("Reshape", x.name, split), perm=[0, 2, 1, 3, 4])
        return self.op("Reshape", swapped, shape), x.shape

    def transpose(self, x):
        order = [0, *self.rng.permutation([1, 2, 3]).tolist()]
        return self.op("Transpose", x.name, perm=order), [x.shape[axis] for axis in order]

    def resize(self, x):
        n, c, h, w = x.shape
        scale = 1 if h * w > 150 else 2
        y = self.op("Resize", x.name, "", self.constant([1, 1, scale, scale]), mode=self.pick("nearest", "linear"))
        return y, (n, c, h * scale, w * scale)

    def softmax(self, x):
        return self.op("Softmax", x.name, axis=self.pick(1, 2, -1)), x.shape

    def matmul(self, x):
        width, outputs = x.shape[-1], self.pick(x.shape[-1], 5)
        return self.op("MatMul", x.name, self.weights(width, outputs, fan_in=width)), (*x.shape[:-1], outputs)

    def layer_norm(self, x):
        width = x.shape[-1]
        return self.op("LayerNormalization", x.name, self.weights(width), self.weights(width), epsilon=0.1), x.shape

    def finish(self):
        x, last = self.values[0], self.values[-1]
        outputs = [last.name, *(y.name for y in self.values[1:-1] if self.chance(0.2))]
        if self.chance(0.3):
            size = int(np.prod(last.shape[1:]))
            outputs[0] = self.op("Gemm", self.op("Flatten", last.name), self.weights(size, 7, fan_in=size))
        dims = [f"d{axis}" if axis in self.dynamic_axes else size for axis, size in enumerate(x.shape)]
        inputs = [helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, dims)]
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.initializers)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        return model, {x.name: self.rng.standard_normal(x.shape).astype(np.float32)}
