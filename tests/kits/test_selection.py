"""What a trimmed library keeps."""

import re
from dataclasses import replace

import pytest

from armconv.kits.selection import Selection
from armconv.layers import Softmax
from armconv.model import read_model
from armconv.program.steps import Convolve
from tests.networks import converted
from tests.support import ROOT, graph_of

NATIVE = ROOT / "native"
CALLERS = {
    "kBuildsWindows": {"channelwise", "direct", "winograd", "winograd_lines"},
    "kBuildsProducts": {"direct", "halves", "multiply", "winograd", "winograd_lines"},
    "kBuildsBlocks": {"blocks"},
    "kBuildsEpilogues": {"epilogue"},
    "kBuildsReductions": {"attention", "direct", "indexing", "reductions", "winograd"},
    "kBuildsNormalizers": {"attention", "reductions"},
    "kBuildsIntegerProducts": {"int8_convolution"},
}
"""The files that only the steps of each group in groups.h reach."""
MEMBERS = {
    "kBuildsWindows": "sparse_gemm depthwise grouped max_pool sum_pool winograd line_input line_output square_rows",
    "kBuildsProducts": "gemm multiply_half_row multiply_strip_by_rows multiply_strip_by_columns",
    "kBuildsBlocks": "multiply_blocks round_blocks",
    "kBuildsEpilogues": "pointwise",
    "kBuildsReductions": "energy fold_rows fold_columns weighted_sum",
    "kBuildsNormalizers": "softmax_rows softmax_columns normalize_rows",
    "kBuildsIntegerProducts": "words bytes depthwise requantize to_floats activate",
}


def program_of(source):
    return read_model(source).deployed().executable.decoded()


def test_the_steps_of_all_models_are_kept():
    softmax, transpose = (lambda g, x: g.add(Softmax(1), x)), (lambda g, x: g.transpose(x, (1, 0)))
    programs = [program_of(graph_of(build, (4, 5))) for build in (softmax, transpose)]
    assert Selection.of(programs[:1]) == Selection(("Softmax",), float16=False)
    assert Selection.of(programs) == Selection(("Copy", "Softmax"), float16=False)


def test_every_step_with_an_epilogue_keeps_its_kernel():
    owners = [
        text.split()[0]
        for text in (NATIVE / "src" / "schema.h").read_text().split("\nstruct ")
        if "\n  Target " in text
    ]
    groups = (NATIVE / "kernels" / "groups.h").read_text().split("kBuildsReductions")[0]
    assert len(owners) > 5
    assert {*owners} <= {*re.findall(r"schema::(\w+)", groups)}


def test_the_results_of_integer_convolutions_are_kept(tmp_path):
    steps = Selection.of([program_of(converted("residual-int8", tmp_path))]).steps
    assert {"IntegerConvolve", "Requantized"} <= {*steps}
    assert "Activated" not in steps


def test_float16_is_kept_for_a_step_or_a_buffer_that_permits_it(digits):
    program = program_of(digits)
    step = next(step for step in program.steps if isinstance(step.operation, Convolve))
    step = replace(step, operation=replace(step.operation, halved=True))
    assert not Selection.of([program]).float16
    assert Selection.of([program, replace(program, steps=(step,))]).float16
    assert Selection.of([replace(program, buffers=(replace(program.buffers[0], halved=True),))]).float16


@pytest.mark.parametrize("group", CALLERS)
def test_no_other_step_calls_a_kernel_that_may_be_left_out(group):
    """It would call null. After adding a caller, add its step to the group in groups.h, and its file here."""
    use = re.compile(rf"(kernels_?|kernels\([\w.]*\)|integers_)\s*(\.|->)({MEMBERS[group].replace(' ', '|')})\b")
    is_integer = {"kBuildsWindows": False, "kBuildsIntegerProducts": True}.get(group)  # They share some names.
    files = [path for path in (NATIVE / "src").rglob("*.*") if is_integer in (None, path.stem.startswith("int8"))]
    assert {path.stem for path in files if use.search(path.read_text())} == CALLERS[group]
