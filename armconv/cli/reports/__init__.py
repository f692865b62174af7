"""The results of `validate`, for terminals, CI servers and browsers. A name from a model stays text in each."""

from armconv.cli.reports.html import html_report
from armconv.cli.reports.junit import junit_report
from armconv.cli.reports.markdown import markdown_report
from armconv.cli.reports.text import text_report
from armconv.cli.reports.wording import verdict

__all__ = ["html_report", "junit_report", "markdown_report", "text_report", "verdict"]
