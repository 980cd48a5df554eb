import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from helpers.sources import COLUMNS, get_steps, get_transition_set, make_log, record_arrays

from cppo_torch import InputError, load_dataset


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_table_and_arrays_give_equal_transitions(suffix, tmp_path):
    arrays = record_arrays("hopper")
    names = [f"o{index}" for index in range(11)]
    frame = pl.DataFrame(arrays["observations"], names).with_columns(
        *pl.DataFrame(arrays["actions"], ["a", "b", "c"]),
        r=arrays["rewards"],
        fell=arrays["terminals"],
        run=np.char.add("run ", np.r_[0, np.cumsum(arrays["terminals"])[:-1]].astype(str)),
    )
    (frame.write_csv if suffix == ".csv" else frame.write_parquet)(tmp_path / f"log{suffix}")
    columns = {"observations": names, "actions": ["a", "b", "c"], "reward": "r", "terminal": "fell", "episode": "run"}
    data = load_dataset(tmp_path / f"log{suffix}", "hopper", columns=columns)
    has_next = data.has_next_observation
    assert len(data) == 999 and np.array_equal(has_next, ~arrays["terminals"][:-1])
    for key in ("observations", "actions", "rewards", "next_observations"):
        assert np.array_equal(getattr(data, key)[has_next].astype(np.float32), arrays[key][:-1][has_next])


def test_unnamed_columns_error_lists_the_columns():
    with pytest.raises(InputError, match=r"name columns.actions and columns.reward.*its columns are t, x, u, r"):
        load_dataset(make_log([0, 1]), columns={"observations": "x"})


MIXED_CSV = """t,x,mode,u,r,Done
2024-03-01 23:58:00,1.25,auto,10,0.123456789012,no
2024-03-01 23:59:00,2.5,manual,20,2,no
2024-03-02 00:00:00,3.5,auto,30,3,yes
2024-03-02 00:01:00,Bad,auto,40,4,no
2024-03-02 00:02:00,5.5,auto,50,5,no
2024-03-02 00:03:00,6.5,manual,60,6,no
2024-03-02 00:04:00,7.5,auto,70,,no
"""


def write_workbook(path, rows, other_sheet=()):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss", "strings_to_numbers": True}) as book:
        sheet = book.add_worksheet("Data")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        if other_sheet:
            book.add_worksheet("Notes").write_row(0, 0, other_sheet)


@pytest.mark.parametrize(
    "variant",
    [
        "csv",
        "csv.gz",
        "csv.bz2",
        "csv.xz",
        "zip",
        "utf-16",
        "xlsx",
        "parquet",
        "feather",
        "jsonl",
        "jsonl.gz",
        "json",
        "polars",
        "pandas",
        "pandas-index",
    ],
)
def test_every_format_of_one_table_gives_one_dataset(variant, tmp_path):
    path, content, options = tmp_path / f"log.{variant}", MIXED_CSV.encode(), {}
    frame, source = pl.read_csv(content, try_parse_dates=True), path
    match variant:
        case "csv":
            path.write_bytes(content)
        case "csv.gz" | "csv.bz2" | "csv.xz":
            path.write_bytes({".gz": gzip, ".bz2": bz2, ".xz": lzma}[path.suffix].compress(content))
        case "zip":
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("log.csv", content)
        case "utf-16":
            path.write_text(MIXED_CSV, "utf-16")
            options = {"encoding": "utf-16"}
        case "xlsx":
            write_workbook(path, [["Report"], frame.columns, ["", "m", "", "%", "EUR"], *frame.rows()], ["Read me"])
        case "jsonl.gz":
            path.write_bytes(gzip.compress(frame.write_ndjson().encode()))
        case "polars":
            source = frame.lazy()
        case "pandas" | "pandas-index":
            path.write_bytes(content)
            source = pd.read_csv(path, **({"parse_dates": ["t"], "index_col": "t"} if "index" in variant else {}))
        case _:
            getattr(frame, "write_" + {"feather": "ipc", "jsonl": "ndjson"}.get(variant, variant))(path)
    data = load_dataset(source, columns=COLUMNS | {"observations": ["x", "mode"]}, **options)
    assert data.observations.tolist() == [[1.25, 1, 0], [2.5, 0, 1], [3.5, 1, 0], [5.5, 1, 0], [6.5, 0, 1]]
    assert data.rewards.tolist() == [0.123456789012, 2, 3, 5, 6] and data.next_observations[-1, 0] == 7.5
    assert (np.flatnonzero(data.terminals).tolist(), data.spec.choices, data.spec.period) == ([2], (), 60)
    assert data.row_counts == {"read": 7, "kept": 5, "dropped_missing_value": 2}


def test_workbook_with_several_sheets_requires_a_choice(tmp_path):
    write_workbook(tmp_path / "a.xlsx", [[], list("txur"), [0, 1, 1, 1], [1, "oops", 1, 1]], other_sheet=list("txur"))
    with pytest.raises(InputError, match=r"sheet=.*Data, Notes"):
        load_dataset(tmp_path / "a.xlsx", columns=COLUMNS)
    with pytest.raises(InputError, match="line 4, column x: 'oops'"):
        load_dataset(tmp_path / "a.xlsx", columns=COLUMNS, sheet="data")


def test_unit_rows_are_skipped_and_lines_keep_their_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("t,x,u,r\n,Tank 2 level,Valve,Margin\n\ns,m3/h,1,EUR\n0,1,1,1\n1,2,1,1\n2,,1,1\n")
    data = load_dataset(tmp_path / "a.csv", columns=COLUMNS)
    assert get_steps(data) == [(1, 2)] and "(line 2, line 4)" in data.notes[0] and "(line 7)" in data.notes[1]


def test_frame_with_standard_names_needs_no_columns():
    arrays = record_arrays("Pendulum-v1")
    frame = pd.DataFrame({key: list(values) for key, values in arrays.items()})
    assert get_transition_set(load_dataset(frame)) == get_transition_set(arrays)


def test_next_columns_are_successors():
    frame = make_log([4, 0, 9], next_x=[5.0, 1, 10])
    assert get_steps(load_dataset(frame, columns=COLUMNS | {"time": None})) == [(4, 5), (0, 1), (9, 10)]
