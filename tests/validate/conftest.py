from tests.cli.conftest import cli, cli_json

__all__ = ["cli", "cli_json"]
