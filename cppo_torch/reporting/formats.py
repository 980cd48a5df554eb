"""Render tables as plain text, Markdown, LaTeX and CSV, with users' text escaped."""

import csv
import io
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tabulate import tabulate

from cppo_torch.common.text import escape_formula

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
    }
)


class BoldText(str):
    """A cell that is set in bold, in the formats that support it."""


class Table(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[Any]]  # each cell is a string, a number or None
    has_footer: bool = False  # the last row summarizes the others


def format_cell(value: Any) -> str:
    """Return `value` as one line of printable characters."""
    if isinstance(value, float):
        return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:.1f}"
    return "" if value is None else "".join(char if char.isprintable() else " " for char in str(value))


def format_plain_text(tables: list[Table]) -> str:
    return "\n\n".join(f"{table.title}. {table.note}\n{_layout_table(table, 'plain')}" for table in tables)


def format_markdown(tables: list[Table]) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$:])", r"\\\1", text)

    return "\n".join(
        f"## {table.title}\n\n{table.note}\n\n{_layout_table(table, 'github', escape_text, '**{}**')}\n"
        for table in tables
    )


def format_latex(tables: list[Table]) -> str:
    def escape_text(text: str) -> str:
        return text.translate(LATEX_ESCAPES)

    blocks = []
    for table in tables:
        caption = escape_text(f"{table.title}. {table.note}")
        alignment = ["left"] + ["right"] * (len(table.header) - 1)
        tabular = _layout_table(table, "latex_raw", escape_text, r"\textbf{{{}}}", alignment)
        if table.has_footer:
            *body, footer, bottom_rule, end = tabular.split("\n")
            tabular = "\n".join([*body, r"\hline", footer, bottom_rule, end])
        blocks.append(f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n{tabular}\n\\end{{table}}\n")
    return "\n".join(blocks)


def format_csv(table: Table) -> str:
    """Numbers keep full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def escape_cell(value: Any) -> Any:
        return escape_formula(format_cell(value)) if isinstance(value, str) else value

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(escape_cell, row) for row in [table.header, *table.rows]])
    return buffer.getvalue()


def _layout_table(
    table: Table,
    table_format: str,
    escape_text: Callable[[str], str] = str,
    bold_template: str = "{}",
    alignment: list[str] | None = None,
) -> str:
    def format_markup(value: Any) -> str:
        text = escape_text(format_cell(value))
        return bold_template.format(text) if isinstance(value, BoldText) else text

    header, *rows = (list(map(format_markup, row)) for row in [table.header, *table.rows])
    return tabulate(rows, header, table_format, colalign=alignment, disable_numparse=True)
