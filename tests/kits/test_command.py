"""What `armconv kit` refuses before it compiles anything, and what it leaves behind then."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import armconv
from armconv.kits import zig
from tests.support import graph_of

TARGET = "--target", "aarch64-linux"


@pytest.fixture(autouse=True)
def without_zig(monkeypatch):
    monkeypatch.setattr(zig, "find_zig", lambda: None)


def test_missing_tools_are_named_and_nothing_is_left(cli, digits):
    assert "pip install 'armconv[kit]'" in cli("kit", digits, *TARGET, status=4).output
    assert list(Path().iterdir()) == [Path(digits.name)]


def test_an_edited_kit_is_not_replaced(cli, digits):
    source = Path("digits-aarch64-linux", "digits.c")
    source.parent.mkdir()
    source.write_text("mine")
    assert "digits-aarch64-linux exists" in cli("kit", digits, *TARGET, status=2).output
    assert "exists" in cli("kit", digits, *TARGET, "-o", source, status=2).output
    assert source.read_text() == "mine"


def test_wrong_requests_are_named(cli, digits):
    assert "x86_64-windows" in cli("kit", digits, "--target", "z80", status=2).output
    assert "add --pixels" in cli("kit", digits, *TARGET, "--mean", "128", status=2).output
    assert "share a name" in cli("kit", digits, *TARGET, "--with", shutil.copy(digits, "Digits.net"), status=2).output
    armconv.convert(graph_of(lambda g, x: g.matmul(x, x), np.eye(3)), "doubles.acnn")
    refusal = cli("kit", digits, *TARGET, "--with", "doubles.acnn", status=4).output
    assert "doubles.acnn: it cannot run without Python" in refusal
