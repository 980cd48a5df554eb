import numpy as np
import polars as pl
import pytest
from helpers.sources import COLUMNS, get_steps, make_log

from cppo_torch import InputError, load_dataset


def test_long_table_equals_the_wide_one(tmp_path):
    wide = make_log(range(30), done=np.arange(30.0) == 9).with_columns(pl.col("done").cast(float))
    long = wide.unpivot(index="t", variable_name="Tag", value_name="Value").sample(fraction=1, shuffle=True, seed=0)
    long.filter((pl.col("t") != 20) | (pl.col("Tag") != "x")).write_csv(tmp_path / "long.csv")
    expected = load_dataset(wide.filter(pl.col("t") != 20), columns=COLUMNS)
    for time in ("t", None):
        data = load_dataset(tmp_path / "long.csv", columns=COLUMNS | {"time": time})
        assert get_steps(data) == get_steps(expected) and np.array_equal(data.terminals, expected.terminals)
    with pytest.raises(InputError, match=r"no column 'y'; its columns are .*x"):
        load_dataset(long, columns=COLUMNS | {"observations": ["y"]})
    with pytest.raises(InputError, match="x has another value at the same time"):
        load_dataset(long.vstack(pl.DataFrame({"t": [3.0], "Tag": ["x"], "Value": [-1.0]})), columns=COLUMNS)


def test_asynchronous_tags_are_held_until_their_next_value():
    rows = [
        (time + offset, tag, float(time)) for time in range(10) for tag, offset in (("x", 0), ("u", 0.2), ("r", 0.4))
    ]
    frame, columns = (
        pl.DataFrame(rows, {"t": float, "point": str, "y": float}, orient="row"),
        {"tag": "point", "value": "y"},
    )
    with pytest.raises(InputError, match="period="):
        load_dataset(frame, columns=COLUMNS | columns)
    data = load_dataset(frame, columns=COLUMNS | columns, period=1)
    assert data.observations[:, 0] == pytest.approx(range(9)) and data.actions[:, 0] == pytest.approx(range(9))
