"""Check that cost is linear: in CPU time for a deep model, and in peak memory for a large one.

The large model needs twice its size in free space in the temporary folder.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import armconv

MOST_TIME_RATIO = 12
MOST_MEMORY_RATIO = 1.5
_WIDTH = 4096


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], shape: list[int]) -> Path:
    names = nodes[0].input[0], nodes[-1].output[0]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names)
    graph = helper.make_graph(nodes, path.stem, [x], [y], weights)
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
    return path


def deep_model(path: Path, layers: int) -> Path:
    """Residual blocks of four layers, each with its own weights."""
    nodes, weights, random = [], [], np.random.default_rng(0)
    for i in range(layers // 4):
        weights += [
            numpy_helper.from_array(random.random(shape, np.float32), f"{name}{i}")
            for name, shape in (("w", (4, 4, 3, 3)), ("s", (4, 1, 1)))
        ]
        nodes += [
            helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"a{i}"], pads=[1] * 4),
            helper.make_node("Mul", [f"a{i}", f"s{i}"], [f"b{i}"]),
            helper.make_node("Relu", [f"b{i}"], [f"c{i}"]),
            helper.make_node("Add", [f"c{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    return save(path, nodes, weights, [1, 4, 8, 8])


def large_model(path: Path, size: float) -> Path:
    """Matrix products whose weights lie in one external file."""
    matrix = np.random.default_rng(0).standard_normal((_WIDTH, _WIDTH), np.float32) / _WIDTH**0.5
    nodes, weights, data = [], [], path.with_suffix(".data")
    with data.open("wb") as file:
        for i in range(int(-(-size // matrix.nbytes))):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape, data_location="EXTERNAL")
            weight.external_data.add(key="location", value=data.name)
            weight.external_data.add(key="offset", value=str(file.tell()))
            weights.append(weight)
            np.roll(matrix, i, 0).tofile(file)
            nodes += [
                helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"a{i}"]),
                helper.make_node("Tanh", [f"a{i}"], [f"x{i + 1}"]),
            ]
    return save(path, nodes, weights, [1, _WIDTH])


def conversion_seconds(source: Path) -> float:
    start = time.process_time()
    if not armconv.convert(source, source.with_suffix(".acnn")).deployable:
        raise SystemExit(f"{source.name} was not lowered")
    return time.process_time() - start


def peak_bytes(*arguments: object) -> int:
    """The resident memory of a command, mapped files included."""
    process = subprocess.Popen([sys.executable, "-m", "armconv", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"armconv {arguments[0]} failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_is_linear(folder: Path) -> bool:
    conversion_seconds(deep_model(folder / "warm.onnx", 4))
    short, long = (conversion_seconds(deep_model(folder / f"{n}.onnx", n)) for n in (2_000, 20_000))
    print(f"2,000 layers: {short:.2f} s; 20,000 layers: {long:.2f} s; ratio {long / short:.1f}")
    return long <= MOST_TIME_RATIO * short


def memory_is_linear(folder: Path) -> bool:
    source, network, x = large_model(folder / "large.onnx", 2.5e9), folder / "large.acnn", folder / "x.npy"
    np.save(x, np.ones((1, _WIDTH), np.float32))
    size = source.with_suffix(".data").stat().st_size
    peaks = {"convert": peak_bytes("convert", source, "-o", network), "run": peak_bytes("run", network, "-i", x)}
    for name, peak in peaks.items():
        print(f"{name} {size / 1e9:.2f} GB: peak {peak / 1e9:.2f} GB; ratio {peak / size:.2f}")
    return max(peaks.values()) <= MOST_MEMORY_RATIO * size


def main() -> int:
    checks = {"time": time_is_linear, "memory": memory_is_linear}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        passed = [check(Path(folder)) for name, check in checks.items() if only in (None, name)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
