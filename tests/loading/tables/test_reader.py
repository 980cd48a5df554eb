from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from cppo_torch import InputError
from cppo_torch.loading.tables import read_table

CLEAN = "x,y,note\n1.5,-2,a\n1234.25,3e-2,b\n"


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "old mac lines": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": "x;y;note\n1,5;-2;a\n1.234,25;0,03;b\n",
    "thousands commas": 'x,y,note\n1.5,-2,a\n"1,234.25",0.03,b\n',
    "thousands spaces": "x;y;note\n1,5;\u22122;a\n1\u00a0234,25;0,03;b\n",
    "quoted commas": '"x","y","note"\n"1,5","-2","a"\n"1234,25","0,03","b"\n',
    "letter case": CLEAN.replace("x,y,note", "X,Y,Note"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Run 7, exported by hand\n\n" + CLEAN,
    "padded title": "Run 7,,\n,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "numpy header": "# " + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "pandas index": ",x,y,note\n0,1.5,-2,a\n1,1234.25,3e-2,b\n",
}


WITH_AND_WITHOUT_HINTS = pytest.mark.parametrize(
    "hints", [{}, {"numeric_columns": ["x", "y"], "text_columns": ["note"]}], ids=["no hints", "hints"]
)


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", **options)

    return write_and_read


@WITH_AND_WITHOUT_HINTS
@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variant_equals_the_clean_table(variant, hints, read_text):
    table = read_text(VARIANTS[variant], **hints)
    assert table.read_numbers(["x", "y"]).tolist() == [[1.5, -2], [1234.25, 0.03]]
    assert table.read_text("note") == ["a", "b"]


@WITH_AND_WITHOUT_HINTS
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "t.csv: the file is empty"),
        ("x,y\n", "no rows"),
        ("x,z\n1,2\n", "no column 'y'; its columns are x, z"),
        ("x,x,y\n1,2,3\n", "columns 1 and 2 are both named 'x'"),
        ("x,y\n1,2\n3,nan\n", "t.csv, line 3, column y: nan is not a finite number"),
        ("Title\n\nx,y\n1,2\n\n3,inf\n", "line 6, column y: inf"),
        ('x,y,note\n1,2,"two\nlines"\n3,?,c\n', "line 4, column y: '.' is not a number"),
        ("x,y\n1,2\n,4\n", "line 3, column x: the cell is empty"),
        ("x,y,note\n1,2,a\n3,b\n4,5,c\n", "line 3: 2 cells, but the header has 3"),
        ("x,y,note\n1,2,a\n3,4", "line 3: .*truncated"),
        ("x,y\n1,2\n3,4,5\n", "line 3: 3 cells, but the header has 2"),
        ('x,y\n1,"2\n3,4\n', "line 2: a quotation mark"),
        ('x,y\n"1,234",2\n', "line 2, column x: 1,234 could be a fraction or thousands"),
        ("x;y\n1.234;2\n", "1.234 could be a fraction or thousands"),
        ("x;y\n1,5;2,5\n2,5;3.25\n", "line 3, column y: '3.25' is not a number in a file with decimal commas"),
        ("x,y,note\n1,2,é\n".encode("cp1252"), "line 2: .*not UTF-8"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_table_error_names_the_cause(text, message, hints, read_text):
    with pytest.raises(InputError, match=message):
        read_text(text, **hints).read_numbers(["x", "y"])


@WITH_AND_WITHOUT_HINTS
@pytest.mark.parametrize(("decimal", "value"), [("comma", 1234), ("point", 1.234)])
def test_decimal_setting_resolves_ambiguous_numbers(decimal, value, hints, read_text):
    assert read_text("x;y\n1.234;2\n", decimal=decimal, **hints).read_number("x").tolist() == [value]


def test_rows_beyond_the_sample_are_validated(read_text):
    rows = "1,5;2\n" * 60_000
    assert read_text(f"x;y\n{rows}1.234;2\n", numeric_columns=["x"]).read_number("x")[-1] == 1234
    with pytest.raises(InputError, match="line 60002, column y: 'oops'"):
        read_text(f"x;y\n{rows}1;oops\n", numeric_columns=["y"]).read_number("y")
    with pytest.raises(InputError, match="over the limit"):
        read_text(f"x;y\n{rows}", max_gigabytes=5e-4)


@pytest.mark.parametrize("seed", range(10))
def test_numbers_round_trip_in_every_dialect(seed, read_text):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((30, 2)) * 10.0 ** rng.integers(-12, 12, (30, 2))
    separator, mark = [(",", "."), (";", ","), ("\t", ","), (";", "."), ("|", ".")][seed % 5]
    lines = [separator.join(repr(value).replace(".", mark) for value in row) for row in values.tolist()]
    table = read_text("\n".join([f"x{separator}y", *lines]), numeric_columns=["x", "y"][: seed % 3])
    assert np.array_equal(table.read_numbers(["x", "y"]), values)


def test_flags_and_labels_are_parsed(read_text):
    table = read_text("f,run\nTRUE,1.1\nno,1.10\n1, 1.10\n0.0,1.1\n", numeric_columns=["f"])
    assert table.read_flags("f").tolist() == [True, False, True, False]
    assert (table.read_labels("run") == table.read_labels("run")[0]).tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    "variant",
    ["%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+02:00", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M"],
)
def test_timestamps_are_converted_to_seconds(variant, read_text):
    times = [datetime(2024, 1, 12, 23, 59) + timedelta(minutes=minute) for minute in range(3)]
    text = "t,x\n" + "".join(f"{time:{variant}},1\n" for time in times)
    assert read_text(text, numeric_columns=["t"]).read_seconds("t").tolist() == [0, 60, 120]


def test_ambiguous_date_is_rejected(read_text):
    with pytest.raises(InputError, match=r"line 3, column t: .*time_format="):
        read_text("t,x\n01/02/2024 23:59,1\n02/02/2024 00:00,1\n").read_seconds("t")


def test_parquet_lists_and_times_are_read(tmp_path):
    start = datetime(2024, 1, 1)
    columns = {"o": [[1.0, 2.0], [3.0, 4.0]], "ragged": [[1.0], [2.0, 3.0]], "t": [start, start + timedelta(seconds=2)]}
    pl.DataFrame(columns).write_parquet(tmp_path / "t[1].parquet")
    table = read_table(tmp_path / "t[1].parquet")
    assert table.read_numbers(["O"]).tolist() == columns["o"] and table.read_seconds("t").tolist() == [0, 2]
    with pytest.raises(InputError, match="row 1, column ragged: the list has 2 values"):
        table.read_numbers(["ragged"])


@pytest.mark.parametrize(
    ("cells", "time_format", "step"),
    [
        (["59:59", "60:00"], "%M:%S", 1),
        (["10:59", "11:00"], "%H:%M", 60),
        (["45322.5", "45322.500694444"], "days", 60),
        (["01/02/2024 23:59", "02/02/2024 00:00"], "%d/%m/%Y %H:%M", 60),
        (["2024|031", "2024|032"], "%Y|%j", 86400),
    ],
)
def test_ambiguous_or_unknown_times_require_time_format(cells, time_format, step, read_text):
    table = read_text("t,x\n" + "".join(f"{cell},1\n" for cell in cells), numeric_columns=["t"])
    with pytest.raises(InputError, match="time_format="):
        table.read_seconds("t")
    assert np.diff(table.read_seconds("t", time_format)) == pytest.approx([step])


def test_unix_milliseconds_are_converted(read_text):
    assert read_text("t,x\n1700000000000,1\n1700000000250,1\n").read_seconds("t").tolist() == [0, 0.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\ty\n994\t1\n1.001\t2\n", r"line 3, column x: 1.001 .*decimal="),
        ("x,y\n2.5,1\nT,2\n", "line 3, column x: 'T'"),
    ],
)
def test_ambiguous_cell_is_not_a_number(text, message, read_text):
    with pytest.raises(InputError, match=message):
        read_text(text, numeric_columns=["x"]).read_number("x")


def test_json_lines_accept_nan_and_errors_name_the_line(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"x": 1}\n\n{"x": NaN}\n{"x": "Bad"}\n{"x": 2.5}\n')
    assert np.array_equal(read_table(path).read_values(["x"], ())[0][:, 0], [1, np.nan, np.nan, 2.5], equal_nan=True)
    path.write_text('{"x": 1}\n\n{"x": \n')
    with pytest.raises(InputError, match="line 3: the text is not JSON"):
        read_table(path)
