"""Write snake.onnx, a model that needs the plug-in, into the current folder."""

import onnx.parser

MODEL = """
<ir_version: 10, opset_import: ["": 21, "com.example": 1]>
net (float[N, 3] x) => (float[N, 3] y) <float gain = {3}> {
    [negate] negated = Neg(x)
    [wiggle] wiggled = com.example.Snake<frequency = 2.0>(negated)
    [amplify] y = Mul(wiggled, gain)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), "snake.onnx")
