"""Join neighbouring image steps, so that the large images between them never leave the cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from armconv.program.program import Buffer, Space, Step
from armconv.program.steps import Chain, Convolve, Link, Pooling
from armconv.runtime.lowering.arena import views_in

_LARGE_IMAGE_BYTES = 256 << 10
"""A smaller image stays in a core's cache anyway."""

_SMALL_WEIGHT_BYTES = 160 << 10
"""A chain reads all its weights again for every few rows, so they must stay in the cache too."""


def form_chains(steps: Sequence[Step], buffers: Sequence[Buffer]) -> tuple[tuple[Step, ...], list[Buffer], list[int]]:
    """The new steps and buffers, and for each count of old steps the count of new ones that covers them."""
    buffers = list(buffers)
    mentions = Counter(view.buffer for step in steps for view in views_in(step.operation))
    runs: list[list[Step]] = []
    renumbered = [0]
    for step in steps:
        stages = [part.operation for part in runs[-1]] if runs else []
        if stages and _continues([*stages, step.operation], buffers, mentions):
            runs[-1].append(step)
            assert isinstance(step.operation, Convolve | Pooling)
            between = step.operation.x.buffer
            buffers[between] = replace(buffers[between], space=Space.LOCAL)
        else:
            runs.append([step])
        renumbered.append(len(runs))
    return tuple(run[0] if len(run) == 1 else _chain(run) for run in runs), buffers, renumbered


def _continues(operations: Sequence[object], buffers: Sequence[Buffer], mentions: Counter[int]) -> bool:
    producer, reader = operations[-2:]
    if not (isinstance(producer, Convolve | Pooling) and isinstance(reader, Convolve | Pooling)):
        return False
    image = producer.y.view
    if reader.x != image or mentions[image.buffer] != 2 or buffers[image.buffer].space is not Space.ARENA:
        return False
    weight_bytes = 4 * sum(stage.weights.size for stage in operations if isinstance(stage, Convolve))
    is_large = 4 * image.size // image.shape[0] >= _LARGE_IMAGE_BYTES and image.shape[1] >= 16
    return is_large and weight_bytes <= _SMALL_WEIGHT_BYTES and len(operations) < 6


def _chain(steps: Sequence[Step]) -> Step:
    links = tuple(Link(step.operation) for step in steps if isinstance(step.operation, Convolve | Pooling))
    return Step(Chain(links), tuple(dict.fromkeys(name for step in steps for name in step.sources)))
