import json

import pytest
from click.testing import CliRunner

from armconv.cli import main
from armconv.runtime import deploy
from armconv.serializer.acnn import write_acnn
from tests.support import graph_of


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def cli_json(cli):
    return lambda *arguments, status=0: json.loads(cli(*arguments, "--json", "-", status=status).stdout)


@pytest.fixture
def echo_model(tmp_path):
    """Writes a model whose outputs y0, y1, ... are its inputs x0, x1, ..."""

    def write(*types):
        write_acnn(tmp_path / "echo.acnn", deploy(graph_of(lambda g, *inputs: inputs, *types)))
        return tmp_path / "echo.acnn"

    return write
