"""A Markdown summary, for a CI job's page or a pull request."""

import html
import re
from collections.abc import Sequence

from armconv.cli.reports import wording
from armconv.cli.terminal import printable
from armconv.validate import Validation

# Besides markup, what GitHub would turn into a link, a mention, an emoji or a formula.
_ACTIVE = re.compile(r"[\\`*\[\]|~#@$]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE)
_MARKS = {"PASS": "✅", "FAIL": "❌", "ERROR": "⚠️"}


def markdown_report(results: Sequence[Validation]) -> str:
    blocks = [f"## armconv validate: {wording.tally(results)}", _table(wording.overview_table(results))]
    for result in results:
        findings = [*wording.problems(result), *wording.remarks(result)]
        in_full = not result.error and (len(results) == 1 or not result.passed)
        if findings or in_full:
            blocks.append(f"### {_MARKS[wording.verdict(result)]} {_text(result.name)}")
            findings += [f"{key}: {value}" for key, value in wording.fact_rows(result)] if in_full else []
            blocks.append("\n".join(f"- {_text(finding)}" for finding in findings))
        if in_full:
            blocks += [_table(wording.output_table(result)), _table(wording.budget_table(result))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    return _ACTIVE.sub(r"\\\g<0>", html.escape(printable(text), quote=False))


def _table(table: wording.Table) -> str:
    header, rows = table
    lines = [
        [title.lstrip(">") for title in header],
        ["--:" if title.startswith(">") else "---" for title in header],
        *([f"{_MARKS[verdict]} {verdict}", *map(_text, cells)] for verdict, *cells in rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) if rows else ""
