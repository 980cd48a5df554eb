"""usage: cppo report DIRECTORY

Summarize every run under DIRECTORY, and write report.md, .tex, .csv and .html in DIRECTORY/report.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.validation import define_setting


@dataclass
class ReportCommand:
    RENAMED_KEYS: ClassVar[dict[str, str]] = {"folder": "directory"}

    directory: str = define_setting(REQUIRED, "The directory that contains the runs, at any depth.")


def main(argv: list[str]) -> None:
    config = parse_arguments(ReportCommand, argv, __doc__, "directory")
    from cppo_torch.reporting import report

    print(f"{report(config.directory)}\n\nFull report: {Path(config.directory, 'report', 'report.html')}")
