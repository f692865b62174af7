"""Which parts of the library some programs use."""

from collections.abc import Sequence
from dataclasses import dataclass

from armconv.program.integer_steps import IntegerConvolve
from armconv.program.program import Operation, Program
from armconv.program.steps import Chain, Convolve


@dataclass(frozen=True)
class Selection:
    """Without `steps`, all are built. Each kind of an integer convolution's result counts as a step."""

    steps: tuple[str, ...] | None = None
    float16: bool = True

    @classmethod
    def of(cls, programs: Sequence[Program]) -> "Selection":
        operations = [step.operation for program in programs for step in program.steps]
        holds_halves = any(buffer.halved for program in programs for buffer in program.buffers)
        results = [operation.result for operation in operations if isinstance(operation, IntegerConvolve)]
        # Any step will do for a program that has none, since to the build no names mean all.
        names = {type(part).__name__ for part in (*operations, *results)} or {"Copy"}
        return cls(tuple(sorted(names)), holds_halves or any(map(_permits_float16, operations)))


def _permits_float16(operation: Operation) -> bool:
    stages = [link.stage for link in operation.links] if isinstance(operation, Chain) else [operation]
    return any(isinstance(stage, Convolve) and stage.halved for stage in stages)
