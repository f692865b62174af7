"""Choose the layers that stay float, so that the outputs are exact enough."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from armconv.data.agreement import Measure
from armconv.errors import Error
from armconv.graph import Node
from armconv.quantizer.noise import Case, Judge, Rewritten
from armconv.quantizer.parts import Parts
from armconv.quantizer.settings import Settings

_ALLOWANCE = 0.75
"""The share of the work, and of the weights, that may stay float for a ratio above the least one."""
_OVERHEAD = 0.25
"""Even a tiny layer costs this much of an average one, for the conversions around it."""
_RUINED = -100


class BudgetError(Error):
    """The outputs are too noisy as long as any layer is quantised."""

    exit_code = 1


class Form(IntEnum):
    """What becomes of a layer, from the cheapest to the most exact."""

    INTEGER = 0
    SMALL_WEIGHTS = 1  # It computes in float, on weights that are stored in 8 bits.
    FLOAT = 2


class Cost(NamedTuple):
    """Of its multiplications, `work`, integers spare some. `forms` are those that the layer can take."""

    work: float
    spared: float
    weights: int
    forms: Sequence[Form]


class _Step(NamedTuple):
    """Gives a layer its next form, for these shares of the network's work and weights."""

    node: Node
    before: Form
    after: Form
    work: float
    weights: float

    @property
    def share(self) -> float:
        return max(self.work, self.weights)


class Budget:
    def __init__(
        self,
        costs: Mapping[Node, Cost],
        rewrite: Callable[[Mapping[Node, Form]], Rewritten],
        judge: Judge,
        parts: Parts,
        settings: Settings,
    ) -> None:
        """`costs` has each layer that may be quantised. `rewrite` gives some their forms, and leaves the rest float."""
        work, weights = np.sum([(cost.work, cost.weights) for cost in costs.values()], 0, float).clip(1)
        self._steps = {
            node: [
                _Step(
                    node,
                    old,
                    new,
                    (old == Form.INTEGER) * cost.spared / work,
                    (new == Form.FLOAT) * cost.weights / weights,
                )
                for old, new in pairwise(cost.forms)
            ]
            for node, cost in costs.items()
        }
        self._rewrite, self._judge, self._parts, self._settings = rewrite, judge, parts, settings
        self._alone: dict[tuple[Node, Form], float] = {}
        self._verdicts: dict[frozenset[_Step], tuple[float, list[Measure]]] = {}

    def leave_out_idle(self, nodes: Collection[Node]) -> list[Node]:
        """Those that change no output, as in a branch that no sample takes. Nothing vouches for them."""
        ratios = self._ratios([steps[0] for node, steps in self._steps.items() if node in nodes])
        idle = [step.node for step, snr in ratios.items() if snr == math.inf]
        if len(idle) == len(self._steps):
            raise BudgetError("no sample shows the effect of any layer with weights, so none can be checked")
        self._steps = {node: steps for node, steps in self._steps.items() if node not in idle}
        return idle

    def exceptions(self) -> dict[Node, Form]:
        """The layers that cannot compute on integers, the noisiest first."""
        least = self._settings.min_snr
        wanted = self._judge.safe_snr if self._settings.seeks_safe_snr and not self._settings.portable else least
        if wanted == -math.inf or self._is_met([], wanted):
            return {}
        if self._settings.full_integer:
            snr, lost = self._verdict([])
            cause = f"the answers in {lost[0].output!r} change" if lost else f"an output falls below {least:g} dB"
            raise BudgetError(
                f"with 8 bits throughout, {cause} ({snr:.1f} dB); --no-full-integer keeps layers in float, and "
                "--min-snr=-inf checks nothing"
            )
        alone = self._ratios([step for steps in self._steps.values() for step in steps])
        noise = {(step.node, step.before): 10 ** (-max(snr, _RUINED) / 10) for step, snr in alone.items()}
        cures = {step: max(noise[step.node, step.before] - noise.get((step.node, step.after), 0), 0) for step in alone}
        ranked = self._ranked(cures)
        taken = self._worth_taking(ranked, cures) if wanted > least else []
        taken = taken[: self._fewest(taken, 0, wanted)]
        ranked = list(dict.fromkeys([*taken, *ranked]))
        if (count := self._fewest(ranked, len(taken), least)) < len(ranked):
            return _forms(ranked[:count])
        best = max((steps[-1] for steps in self._steps.values()), key=alone.__getitem__)
        if self._is_met(others := [step for step in ranked if step is not best], least):
            return _forms(others)
        raise BudgetError(self._failure(best.node, *self._verdict(others)))

    def _failure(self, best: Node, snr: float, lost: Sequence[Measure]) -> str:
        least, only = self._settings.min_snr, f"quantising only {best.name!r}"
        if snr >= least:
            return f"even {only} changes the answers in {lost[0].output!r}; --min-snr=-inf checks nothing"
        cause = f"{only} gives about {snr:.1f} dB"
        if snr == -math.inf:
            cause = "an output changes its shape or is not finite, so cut the model before it with --output-name"
        return f"no layer can be quantised within the budget of {least:g} dB; {cause}; --min-snr sets another"

    def _ranked(self, cures: Mapping[_Step, float]) -> list[_Step]:
        """By the noise that each cures for its cost. One that is worth more than the one before pulls that along."""
        overhead = _OVERHEAD / len(self._steps)

        def worth(steps: Sequence[_Step]) -> float:
            return sum(cures[step] for step in steps) / sum(step.share + overhead for step in steps)

        worths = {
            step: worth(steps if worth(steps[-1:]) > worth(steps[:1]) else [step])
            for steps in self._steps.values()
            for step in steps
        }
        return sorted(worths, key=lambda step: -worths[step])

    def _worth_taking(self, ranked: Iterable[_Step], cures: Mapping[_Step, float]) -> list[_Step]:
        """The noises of layers add up. A step's share of what is left must exceed its share of the cost."""
        left, work, weights, taken = sum(cures.values()), 0.0, 0.0, list[_Step]()
        for step in ranked:
            is_next = step.before == _forms(taken).get(step.node, Form.INTEGER)
            is_affordable = max(work + step.work, weights + step.weights) <= _ALLOWANCE
            if is_next and is_affordable and cures[step] > left * step.share:
                taken.append(step)
                left, work, weights = left - cures[step], work + step.work, weights + step.weights
        return taken

    def _fewest(self, steps: Sequence[_Step], start: int, least_snr: float) -> int:
        """How many of these must be taken, from `start` on. All, if no fewer will do."""
        if start == len(steps) or self._is_met(steps[:start], least_snr):
            return start
        return bisect_left(range(len(steps)), True, start + 1, key=lambda count: self._is_met(steps[:count], least_snr))

    def _is_met(self, taken: Sequence[_Step], least_snr: float) -> bool:
        snr, lost = self._verdict(taken)
        return snr >= least_snr and not lost

    def _verdict(self, taken: Sequence[_Step]) -> tuple[float, list[Measure]]:
        if (key := frozenset(taken)) not in self._verdicts:
            rewrite = self._rewrite(dict.fromkeys(self._steps, Form.INTEGER) | _forms(taken))
            cases = self._judge.cases(self._parts.for_checking("Checking the budget"))
            self._verdicts[key] = self._judge.verdict(rewrite, cases)
        return self._verdicts[key]

    def _ratios(self, steps: Sequence[_Step]) -> dict[_Step, float]:
        """With only the step's layer quantised, in the form that it has before the step."""
        if new := [(step.node, step.before) for step in steps if (step.node, step.before) not in self._alone]:
            for node, form in self._settings.progress(new, "Ranking layers", len(new)):
                self._alone[node, form] = self._judge.verdict(self._rewrite({node: form}), self._few)[0]
        return {step: self._alone[step.node, step.before] for step in steps}

    @cached_property
    def _few(self) -> list[Case]:
        return list(self._judge.cases(self._parts.for_ranking()))


def _forms(taken: Iterable[_Step]) -> dict[Node, Form]:
    return {step.node: step.after for step in taken}
