"""Box decoding and non-maximum suppression."""

import struct
from collections.abc import Mapping

import numpy as np
from flatbuffers import flexbuffers

from armconv.errors import ModelError, UnsupportedError
from armconv.graph import INT32, Tensor
from armconv.layers import Builder, Dequantize, DetectionPostProcess, NonMaxSuppression
from armconv.layers.checks import require_floats
from armconv.parsers.tflite.model import Operator
from armconv.parsers.tflite.registry import tflite_op


@tflite_op("TFLite_Detection_PostProcess")
@tflite_op("TFLite_Detection_PostProcess", quantized=True)
def detection_post_process(
    g: Builder, offsets: Tensor, scores: Tensor, anchors: Tensor, *, op: Operator
) -> list[Tensor]:
    options = {"use_regular_nms": 0.0, "detections_per_class": 100.0, **_numeric_options(op.custom_options)}
    try:
        layer = DetectionPostProcess(
            classes=int(options["num_classes"]),
            max_detections=int(options["max_detections"]),
            score_threshold=options["nms_score_threshold"],
            overlap_threshold=options["nms_iou_threshold"],
            scales=tuple(options[f"{axis}_scale"] for axis in "yxhw"),
            regular=bool(options["use_regular_nms"]),
            classes_per_detection=int(options["max_classes_per_detection"]),
            detections_per_class=int(options["detections_per_class"]),
        )
    except KeyError as missing:
        raise ModelError(f"its option {missing} is missing") from None
    return list(g.add_many(layer, *(g.add(Dequantize(), x) if x.quant else x for x in (offsets, scores, anchors))))


def _numeric_options(flexbuffer: bytes) -> Mapping[str, float]:
    """Converters add entries of their own, such as output types, which the operator never reads."""
    try:
        table = flexbuffers.GetRoot(flexbuffer).AsMap
        entries = {key.AsKey: table[key.AsKey] for key in table.Keys}
        numbers = {name: value.AsFloat for name, value in entries.items() if value.IsNumeric or value.IsBool}
    except (struct.error, ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError("its options are damaged") from error
    return {name: float(value) for name, value in numbers.items() if np.isfinite(value)}


@tflite_op("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    g: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    overlap: Tensor,
    least: Tensor,
    sigma: Tensor | None = None,
) -> list[Tensor]:
    """The results are padded with zeros to `limit` entries, and followed by their count."""
    if sigma and (sigma.data is None or sigma.data.any()):
        raise UnsupportedError("soft suppression")
    require_floats(overlap)
    # TFLite also suppresses an overlap equal to the threshold, so step down to the float below it.
    below = g.binary("sub", g.binary("mul", overlap, 1 - 2**-24), float(np.finfo(np.float32).tiny))
    rows = g.add(NonMaxSuppression(), g.unsqueeze(boxes, [0]), g.unsqueeze(scores, [0, 1]), limit, below, least)
    kept = g.gather(rows, 2, 1)
    count, length = g.vector([g.dim(kept, 0)]), g.vector([limit])
    spare = g.binary("sub", length, count)
    columns = [g.cast(kept, INT32), *([g.gather(scores, kept)] if sigma else [])]
    return [*(g.reshape(g.pad(x, [(0, spare)]), length) for x in columns), g.cast(g.reshape(count, []), INT32)]
