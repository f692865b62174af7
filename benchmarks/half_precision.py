"""What float16 gains and loses on ImageNet classifiers: half_precision.py MODEL.onnx... [--images FOLDER]

It counts the instructions of one inference under qemu, beside ncnn; that needs pnnx, and what neon.py needs. With
images it counts instead how many top answers the float16 kernels keep.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from neon import CPU, armconv_per_inference, counting_plugin, peer_per_inference
from PIL import Image

import armconv
from armconv.precision import Precision, float16_kernels

PRECISIONS: Sequence[Precision] = ("float32", "float16")
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
IMAGENET = armconv.ImageOptions(MEAN, STD, pixels="rgb", fit="crop", crop_fraction=0.875)
NCNN = """
import sys, ncnn, numpy
stem, precision, runs = sys.argv[1:]
net = ncnn.Net()
net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = 1, False, False
net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = precision == "float16"
assert net.load_param(stem + ".param") == net.load_model(stem + ".bin") == 0
x = numpy.random.default_rng(0).standard_normal((3, 224, 224), numpy.float32)
for _ in range(int(runs)):
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(x).clone())
        assert extractor.extract("out0")[0] == 0
"""


def count_instructions(models: Sequence[Path], scratch: Path) -> None:
    plugin, pnnx = counting_plugin(scratch), Path(find_spec("pnnx").origin).with_name("pnnx")
    print(f"Millions of instructions per inference on {CPU}\n{'model':28} {'armconv':>9} {'ncnn':>9} {'share':>6}")
    for model in models:
        shutil.copy(model, scratch / "model.onnx")
        subprocess.run([pnnx, "model.onnx", "fp16=0"], check=True, cwd=scratch, capture_output=True)
        for precision in PRECISIONS:
            network = armconv.convert(model, scratch / "model.acnn", precision=precision).output
            ours = armconv_per_inference(network, plugin)
            theirs = peer_per_inference("ncnn", NCNN, [scratch / "model.ncnn", precision], plugin)
            print(f"{model.stem:20} {precision} {ours:9.2f} {theirs:9.2f} {ours / theirs:6.3f}", flush=True)


def count_answers(models: Sequence[Path], images: Sequence[Path], scratch: Path) -> None:
    for model in models:
        half = armconv.convert(model, scratch / "model.acnn", image=IMAGENET, precision="float16").output
        networks = [armconv.load(model, image=IMAGENET)]
        with float16_kernels():
            networks.append(armconv.load(half))
        kept = 0
        for path in images:
            inputs = {networks[0].inputs[0].name: np.asarray(Image.open(path).convert("RGB"))}
            kept += len({y.argmax() for network in networks for y in network.run(inputs).values()}) == 1
        print(f"{model.stem:20} keeps {kept} of {len(images)} top answers", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--images", type=Path, help="A folder of .JPEG files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.images:
            count_answers(args.models, sorted(args.images.glob("*.JPEG")), Path(folder))
        else:
            count_instructions(args.models, Path(folder))
