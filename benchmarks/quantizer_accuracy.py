"""Compare armconv's quantiser with ONNX Runtime's on an ImageNet classifier.

    python benchmarks/quantizer_accuracy.py resnet18.onnx

It needs onnxruntime and scikit-image, whose photographs serve as data. It exits with 1 unless armconv's default
reaches the best of ONNX Runtime's signal-to-noise ratios, in a file under 30% of the float one.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import skimage
from onnxruntime import quantization
from PIL import Image, ImageOps

import armconv

CALIBRATION = ("astronaut.png", "coffee.png", "motorcycle_left.png", "ihc.png", "camera.png", "grass.png")
HELD_OUT = ("chelsea.png", "rocket.jpg", "hubble_deep_field.jpg", "retina.jpg", "coins.png", "brick.png")
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
LARGEST_SHARE = 0.3

Sample = dict[str, np.ndarray]


def crops(file: str, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """The centre square, and two thirds of the photograph from each corner, as normalised NCHW tensors."""
    image = Image.open(Path(skimage.data_dir) / file).convert("RGB")
    w, h = image.width // 3, image.height // 3
    for part in (image, *(image.crop((x, y, x + 2 * w, y + 2 * h)) for x in (0, w) for y in (0, h))):
        pixels = (np.asarray(ImageOps.fit(part, size), np.float32) - MEAN) / STD
        yield np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self.samples, None)


def onnxruntime_runner(path: Path) -> Callable[[Sample], np.ndarray]:
    """Unoptimised, so that no saturating integer kernel counts against ONNX Runtime's quantiser."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda sample: session.run(None, sample)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a float ONNX model with one [1, 3, height, width] input")
    model = parser.parse_args().model
    (port,) = armconv.load(model).inputs
    calibration, held_out = (
        [{port.name: x} for file in files for x in crops(file, port.shape[:1:-1])] for files in (CALIBRATION, HELD_OUT)
    )
    expected = np.array(list(map(onnxruntime_runner(model), held_out)), np.float64)

    def score(title: str, path: Path, run: Callable[[Sample], np.ndarray]) -> tuple[float, float]:
        noise = np.array(list(map(run, held_out))) - expected
        snr, share = 10 * np.log10((expected**2).sum() / (noise**2).sum()), path.stat().st_size / model.stat().st_size
        print(f"{title:45} {snr:5.1f} dB  {share:.1%} of the float file", flush=True)
        return snr, share

    def ours(path: Path, **options: object) -> tuple[float, float]:
        armconv.quantize(model, path, calibration=calibration, threads=1, **options)
        network = armconv.load(path, threads=1)
        return score(f"armconv {options or 'default'}", path, lambda sample: next(iter(network.run(sample).values())))

    def theirs(path: Path, method: quantization.CalibrationMethod) -> tuple[float, float]:
        folded = path.with_stem("folded")  # As its manual advises; this folds the batch norms.
        quantization.quant_pre_process(model, folded, skip_symbolic_shape=True)
        quantization.quantize_static(folded, path, Reader(calibration), per_channel=True, calibrate_method=method)
        return score(f"ONNX Runtime {onnxruntime.__version__} {method.name}", path, onnxruntime_runner(path))

    with tempfile.TemporaryDirectory() as folder:
        acnn, onnx, methods = Path(folder, "int8.acnn"), Path(folder, "int8.onnx"), quantization.CalibrationMethod
        snr, share = ours(acnn)
        for options in ({"method": "minmax"}, {"method": "percentile"}, {"bias_correction": False}):
            ours(acnn, **options)
        best, _ = max(theirs(onnx, method) for method in (methods.MinMax, methods.Percentile, methods.Entropy))
    return 0 if snr >= best and share < LARGEST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
