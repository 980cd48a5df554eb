"""`report`: summarize every run under a directory."""

from os import PathLike
from pathlib import Path

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.reporting import formats
from cppo_torch.reporting.charts import plot_charts
from cppo_torch.reporting.grouping import find_runs
from cppo_torch.reporting.html_report import render_page
from cppo_torch.reporting.tables import build_runs_table, build_summary_tables


def report(directory: str | PathLike[str]) -> str:
    """Write `report.md`, `.tex`, `.csv` and `.html` in `directory/report`, and return the summary as plain text."""
    root = Path(directory).expanduser()
    runs = find_runs(root)
    summary_tables, runs_table = build_summary_tables(runs), build_runs_table(runs)
    contents = {
        "md": formats.format_markdown([*summary_tables, runs_table]),
        "tex": formats.format_latex(summary_tables),
        "csv": formats.format_csv(runs_table),
        "html": render_page(
            root.resolve().name, summary_tables, plot_charts([run for run in runs if run.is_counted]), runs_table
        ),
    }
    for suffix, content in contents.items():
        with write_atomically(root / "report" / f"report.{suffix}") as temporary_path:
            temporary_path.write_text(content, encoding="utf-8")
    return formats.format_plain_text(summary_tables)
