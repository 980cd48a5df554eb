"""Text tables, spreadsheets, Parquet, Feather and JSON as typed columns, read by Polars.

table = read_table("logs.csv", text_columns=["state"], numeric_columns=["reward"])
table.read_text("state"), table.read_numbers(["reward"]), table.locate_row(0)  # the last is "line 2"
"""

from cppo_torch.loading.tables.reader import read_table
from cppo_torch.loading.tables.table import Table

__all__ = ["Table", "read_table"]
