"""The call that quantises a model."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from armconv import passes
from armconv.api import write_model
from armconv.data import ImageOptions
from armconv.data.answers import questions_of
from armconv.errors import InputError
from armconv.files import refuse_overwriting
from armconv.model import InputShapes, PathLike, read_model
from armconv.quantizer.nesting import all_nodes
from armconv.quantizer.packing import passes_before_packing
from armconv.quantizer.placement import has_full_integer_form
from armconv.quantizer.quantizer import Quantizer
from armconv.quantizer.ranges import Method, checked_ranges, read_ranges
from armconv.quantizer.report import QuantizationReport, weight_bytes
from armconv.quantizer.samples import Data, Samples
from armconv.quantizer.settings import (
    DEFAULT_PERCENTILE,
    DEFAULT_SNR,
    Activations,
    Progress,
    Settings,
    WeightType,
    silently,
)
from armconv.quantizer.weights import WeightQuantizer

_EXPORTS = (".armnn", ".onnx", ".tflite")


def quantize(
    source: PathLike,
    output: PathLike,
    *,
    calibration: Data | None = None,
    weight_type: WeightType | None = None,
    round_activations: bool = False,
    weights: PathLike | None = None,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    optimize: bool = True,
    method: Method = "mse",
    percentile: float | None = None,
    ranges: PathLike | Mapping[str, Sequence[float]] | None = None,
    bias_correction: bool = True,
    keep_float: Sequence[str] = (),
    min_snr: float | None = None,
    activations: Activations = "int8",
    integer_inputs: bool = False,
    integer_outputs: bool = False,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    bgr: bool = False,
    threads: int | None = None,
    progress: Progress = silently,
    signature: str | None = None,
    states: Mapping[str, str] | None = None,
    stateful: bool = True,
    random_weights: bool = False,
    image: ImageOptions | None = None,
    channels_last: bool = False,
    full_integer: bool | None = None,
    portable: bool = False,
) -> QuantizationReport:
    """Quantise the float model in `source` to 8 bits. It is read as `convert` reads it.

    `calibration` is a folder of images, .npy or .npz files, one such file, arrays by input name, or a list of those.
    `method` chooses each tensor's range, unless `ranges` gives it. The layers that `keep_float` names stay float,
    and so do as many more as it takes for every output to reach `min_snr` decibels on held-out samples. By default
    that is 15, and 20 to 30 where it is affordable. A `portable` result, as every export is, has fixed scales and
    integers between its layers. `mean`, `std` and `bgr` say how images become tensors, and so does `image`, which may
    also make the result take pixels. A failure leaves `output` as it was.

    With a `weight_type`, only the weights of dense layers and embeddings are quantised, in blocks, and `calibration`
    is optional. `round_activations` then lets those layers round their inputs to 8 bits as they run.

    `full_integer` gives 8 bits from the inputs to the outputs, as an NPU needs, or fails. It keeps no layer in float,
    and `min_snr` is 10 by default. Unless it is False, a .tflite file gets 8 bits throughout if every layer has such
    a form and no other option asks for floats. `channels_last` is that of `convert`.
    """
    if weight_type:
        for_activations = {
            "--method": method != "mse",
            "--ranges": ranges is not None,
            "--no-bias-correction": not bias_correction,
            "--activations": activations != "int8",
            "--integer-inputs": integer_inputs,
            "--integer-outputs": integer_outputs,
            "--portable": portable,
        }
        if misplaced := [option for option, is_given in for_activations.items() if is_given]:
            raise InputError(f"--weights leaves activations float, so it cannot take {', '.join(misplaced)}")
        if calibration is None and min_snr not in (None, -math.inf):
            raise InputError("--min-snr needs --calibration, on which to measure the outputs")
    elif round_activations:
        raise InputError("--round-activations needs --weights int4 or int8")
    elif calibration is None:
        raise InputError("give --calibration, or quantise only the weights with --weights (in Python, weight_type)")
    if percentile is not None and method != "percentile":
        raise InputError(f"a percentile is given, but the method is {method}; choose the method percentile")
    portable = portable or Path(output).suffix.lower() in _EXPORTS
    settings = Settings(
        weight_type=weight_type,
        round_activations=round_activations,
        method=method,
        percentile=DEFAULT_PERCENTILE if percentile is None else percentile,
        bias_correction=bias_correction,
        keep_float=[keep_float] if isinstance(keep_float, str) else keep_float,
        min_snr=DEFAULT_SNR if min_snr is None else min_snr,
        seeks_safe_snr=min_snr is None,
        activations=activations,
        integer_inputs=integer_inputs,
        integer_outputs=integer_outputs,
        portable=portable,
        threads=threads,
        progress=progress,
        for_tflite=Path(output).suffix.lower() == ".tflite",
    )
    images = replace(image or ImageOptions(), **ImageOptions(tuple(mean), tuple(std), bgr).given)
    model = read_model(
        source,
        weights=weights,
        input_shapes=input_shapes,
        outputs=outputs,
        optimize=optimize and not weight_type,
        signature=signature,
        states=states,
        stateful=stateful,
        random_weights=random_weights,
        image=images,
    )
    if weight_type:
        model.rewrites += passes.optimize(model.graph, passes_before_packing(optimize=optimize))
    elif optimize and model.stored:  # The file may have been written without.
        model.optimize()
    graph, files = model.graph, model.files
    is_open = full_integer is None and settings.for_tflite and not (weight_type or keep_float) and min_snr is None
    if full_integer or (is_open and has_full_integer_form(graph)):
        settings = settings.on_8_bits_throughout(min_snr)
    if isinstance(ranges, str | os.PathLike):
        given, files = read_ranges(Path(ranges)), [*files, Path(ranges)]
    else:
        given = checked_ranges(ranges or {})
    samples = None if calibration is None else Samples.for_model(calibration, model, images)
    sources = samples.sources if samples else ()
    refuse_overwriting([Path(output)], [*files, *(path for path in sources if isinstance(path, Path))])

    questions = questions_of(graph, model.description)
    quantizer: Quantizer | WeightQuantizer
    if samples and not weight_type:
        quantizer = Quantizer(graph, samples, settings, given, questions)
    else:
        quantizer = WeightQuantizer(graph, samples, settings, questions)
    quantizer.calibrate()
    kept = quantizer.meet_budget()
    result = quantizer.finish()
    notes = [f"{place}: {note}" for note, place in samples.notes.items()] if samples else []
    if settings.full_integer and (noisy := [name for name, snr in result.output_snr.items() if snr < DEFAULT_SNR]):
        notes.append(f"with 8 bits throughout, {noisy} fall below {DEFAULT_SNR:g} dB; --min-snr keeps layers float")
    quantized = replace(model, graph=result.graph, stored=None, precision="quantized")
    quantized = quantized.for_device(channels_last=channels_last, full_integer=bool(full_integer))
    return QuantizationReport(
        conversion=write_model(quantized, Path(output)),
        samples=samples.count if samples else 0,
        weight_bytes_before=weight_bytes(all_nodes(graph)),
        weight_bytes_after=weight_bytes(all_nodes(result.graph)),
        layers=result.layers,
        output_snr=result.output_snr,
        kept_for_budget=kept,
        ranges=result.ranges,
        warnings=[*model.request.warnings, *notes, *quantizer.warnings],
        held_out=quantizer.parts.held_out if quantizer.parts else 0,
        answers=result.answers,
    )
