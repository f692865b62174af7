"""The portable optimisations, which change the stored graph and never what it computes."""

from collections import Counter
from collections.abc import Callable, Sequence

from armconv.graph import Graph
from armconv.passes.driver import run_passes
from armconv.passes.duplicates import merge_duplicates
from armconv.passes.rules import Pass, Rule, Skip, rewrite

__all__ = ["PASSES", "Pass", "Rule", "Skip", "optimize", "rewrite"]

PASSES: Sequence[Pass] = (Pass("simplify", (), [merge_duplicates]),)


def optimize(
    graph: Graph, passes: Sequence[Pass] = PASSES, *, after_pass: Callable[[str, Graph], None] | None = None
) -> Counter[str]:
    """Edit `graph` in place, and say how often each rule fired. `after_pass` sees the graph after every pass."""
    return run_passes(graph, passes, after_pass)
