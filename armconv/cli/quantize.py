"""armconv quantize"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import click
from rich.console import Console
from rich.progress import track

from armconv import quantizer
from armconv.cli.command import Report, command, vars_of
from armconv.cli.device_options import Device, device_options
from armconv.cli.options import (
    INPUT_FILE,
    OUTPUT_FILE,
    Source,
    files_written,
    image_options,
    protect_model,
    source_options,
)
from armconv.cli.terminal import Line, conversion_facts, count_text, facts, list_facts, size_text, table, warn, written
from armconv.data import ImageOptions
from armconv.errors import InputError
from armconv.files import refuse_overwriting, write_text
from armconv.quantizer.parts import FEWEST_TO_HOLD_OUT
from armconv.quantizer.ranges import Method, Range
from armconv.quantizer.samples import SAMPLE_SUFFIXES
from armconv.quantizer.settings import DEFAULT_PERCENTILE, DEFAULT_SNR, Activations, WeightType


@command
@source_options
@click.option(
    "--calibration",
    type=INPUT_FILE,
    metavar="DATA",
    help="Typical inputs: a folder of images, .npy or .npz files, or one file of many samples.",
)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The file to write.")
@click.option(
    "--weights",
    "weight_type",
    type=click.Choice(get_args(WeightType)),
    help="Quantise only the weights of dense layers and embeddings. Calibration is then optional.",
)
@click.option("--round-activations", is_flag=True, help="With --weights: round those layers' inputs too, for speed.")
@image_options
@device_options
@click.option("--method", type=click.Choice(get_args(Method)), default="mse", help="How to choose ranges; default mse.")
@click.option("--percentile", type=float, metavar="P", help=f"For that method. The default is {DEFAULT_PERCENTILE}.")
@click.option("--ranges", type=INPUT_FILE, help='Ranges to use in place of measured ones: {"tensor": [low, high]}.')
@click.option("--save-ranges", type=OUTPUT_FILE, help="Write the ranges that were used, in the same form.")
@click.option("--no-bias-correction", "bias_correction", flag_value=False, default=True, help="Keep the biases.")
@click.option("--keep-float", multiple=True, metavar="LAYER", help="A layer's name, or a pattern with *. Repeatable.")
@click.option(
    "--min-snr",
    type=float,
    metavar="DB",
    help=f"Keep layers in float until every output has this ratio. By default 20 or 25, and at least {DEFAULT_SNR:g}.",
)
@click.option("--activations", type=click.Choice(get_args(Activations)), default="int8", help="The default is int8.")
@click.option("--integer-inputs", is_flag=True, help="Take quantised inputs in place of floats.")
@click.option("--integer-outputs", is_flag=True, help="Give quantised outputs in place of floats.")
@click.option("--portable", is_flag=True, help="Use the plain integer layers of other formats, for a later export.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="The default is one per usable core.")
def quantize(
    source: Source,
    calibration: Path | None,
    output: Path,
    save_ranges: Path | None,
    images: ImageOptions,
    device: Device,
    **options: Any,
) -> Report:
    """Quantise a float model to 8 bits, or only its weights to 4 or 8.

    MODEL is an ONNX, TFLite, TensorFlow, Caffe, Arm NN or .acnn model, and WEIGHTS a Caffe model's .caffemodel.
    """
    reports = [path for path in files_written(click.get_current_context()) if path != output]
    data_files = calibration.rglob("*") if calibration else ()
    refuse_overwriting(reports, (path for path in data_files if path.suffix.lower() in SAMPLE_SUFFIXES))
    if save_ranges and options["weight_type"]:
        raise InputError("--weights leaves activations float, so it has no ranges for --save-ranges")
    protect_model(source.model, source.weights, reports)
    report = quantizer.quantize(
        source.model,
        output,
        calibration=calibration,
        progress=_progress_bar,
        image=images,
        **source.options,
        channels_last=device.channels_last,
        full_integer=device.full_integer,
        **options,
    )
    for warning in report.warnings:
        warn(warning)
    if save_ranges:
        write_text(save_ranges, _ranges_text(report.ranges))
    return Report(_lines(report, bool(options["weight_type"])), vars_of(report.conversion) | _own_fields(report))


def _progress_bar(items: Iterable[Any], description: str, count: int) -> Iterable[Any]:
    console = Console(stderr=True)
    return track(items, description, count, console=console, transient=console.is_terminal)


def _ranges_text(ranges: Mapping[str, Range]) -> str:
    """JSON with a tensor on each line, for editing."""
    return "{\n" + ",\n".join(f"  {json.dumps(name)}: {json.dumps(range)}" for name, range in ranges.items()) + "\n}\n"


def _own_fields(report: quantizer.QuantizationReport) -> dict[str, object]:
    return {name: value for name, value in vars_of(report).items() if name != "conversion"}


def _lines(report: quantizer.QuantizationReport, only_weights: bool) -> list[Line]:
    before, after = report.weight_bytes_before, report.weight_bytes_after
    rows = [
        ("Samples", _samples_text(report)),
        ("Weights", f"{size_text(before)} before, {size_text(after)} after ({after / before:.1%})"),
        *list_facts("Kept float", report.kept_for_budget),
        *conversion_facts(report.conversion),
        *(("SNR", f"{name}  {_decibels(snr)}") for name, snr in report.output_snr.items()),
        *(
            (m.name.replace("_", " ").capitalize(), f"{m.output}  {m.share:.1%} of {count_text(m.total)}")
            for m in report.answers
            if m.share is not None
        ),
    ]
    if only_weights:
        columns = ("Layer", "Kind", "Stored in", ">Weights", ">Their SNR", ">SNR")[: 6 if report.samples else 5]
        layers = table(columns, (_packed_row(layer)[: len(columns)] for layer in report.layers))
    else:
        layers = table(("Layer", "Kind", "Computes in", ">Weights", ">SNR"), map(_layer_row, report.layers))
    return [*layers, "", written(report.conversion), *facts(rows)]


def _samples_text(report: quantizer.QuantizationReport) -> str:
    if report.held_out:
        return f"{count_text(report.samples)}, of which {count_text(report.held_out)} were held out for checking"
    return count_text(report.samples) + (
        f"; with {FEWEST_TO_HOLD_OUT}, some would be held out" if report.samples else ""
    )


def _layer_row(layer: quantizer.LayerReport) -> Sequence[str]:
    size = size_text(layer.weight_bytes) if layer.weight_bytes else ""
    form = "8 bits" if layer.quantized else "float, on 8-bit weights" if layer.bits == 8 else "float"
    return layer.name, layer.kind, form, size, _decibels(layer.snr)


def _packed_row(layer: quantizer.LayerReport) -> Sequence[str]:
    ratios = ("" if math.isnan(snr) else _decibels(snr) for snr in (layer.weight_snr, layer.snr))
    form = f"{layer.bits} bits" if layer.quantized else "float"
    return layer.name, layer.kind, form, size_text(layer.weight_bytes), *ratios


def _decibels(snr: float) -> str:
    return "exact" if snr == math.inf else "not comparable" if math.isnan(snr) else f"{snr:.1f} dB"
