"""How alike an output is to the reference's. These figures inform, and decide nothing."""

from dataclasses import replace

import numpy as np

from armconv.compare import real_values
from armconv.graph import Array, Quantization
from armconv.validate.results import TensorCheck


def with_likeness(check: TensorCheck, got: Array, expected: Array, quant: Quantization | None, top: int) -> TensorCheck:
    """Adds the cosine similarity, and for rows of scores the agreement on their `top` best."""
    if got.shape != expected.shape or not got.size:
        return check
    ours = real_values(got, quant).astype(np.float64)
    theirs = real_values(expected, None if expected.dtype.kind == "f" else quant).astype(np.float64)
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return check
    may_be_scores = got.dtype.kind == "f" or quant is not None
    return replace(check, cosine=_cosine(ours, theirs), top_k=_agreement(ours, theirs, top) if may_be_scores else None)


def _cosine(ours: Array, theirs: Array) -> float:
    norms = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    return float(np.vdot(ours, theirs)) / norms if norms else float(np.array_equal(ours, theirs))


def _agreement(ours: Array, theirs: Array, top: int) -> float | None:
    """The share of each row's best classes that both have. None for anything but rows of scores."""
    ours, theirs = np.atleast_2d(ours.squeeze(), theirs.squeeze())
    if ours.ndim > 2 or ours.shape[1] < 2:
        return None
    count = min(top, ours.shape[1] // 2)
    our_best, their_best = (np.argsort(-scores, kind="stable")[:, :count] for scores in (ours, theirs))
    return float((their_best[:, :, None] == our_best[:, None, :]).any(axis=2).mean())
