import numpy as np
import pytest
from helpers.sources import COLUMNS, make_log

from cppo_torch import InputError, load_dataset


def test_categories_are_shared_by_files_and_recoverable_from_the_spec():
    first = make_log(range(3), mode=["idle", "run", "idle"], u=["open", "shut", "open"], line=[3, 7, 3])
    second = make_log(range(3), mode=["clean", "idle", "run"], u=["half", "open", "open"], line=[7.0, 7, 7])
    data = load_dataset([first, second], columns=COLUMNS | {"observations": ["mode", "x", "line"]}, categorical="line")
    spec = data.spec
    assert spec.observation_names == ("mode=clean", "mode=idle", "mode=run", "x", "line=3", "line=7")
    rows = [*first.head(2).to_dicts(), *second.head(2).to_dicts()]
    assert np.array_equal([spec.encode_observation(row) for row in rows], data.observations)
    assert [spec.decode_action(action)["u"] for action in data.actions] == [row["u"] for row in rows]
    assert spec.choices == (0, 1, 2) and load_dataset(data).spec == spec
    with pytest.raises(InputError, match="mode='off' must be one of clean, idle, run"):
        spec.encode_observation(rows[0] | {"mode": "off"})


def test_numbers_with_units_are_not_categories():
    with pytest.raises(InputError, match="'5 kg' is not a number"):
        load_dataset(make_log(range(3), x=["5 kg", "6 kg", "5 kg"]), columns=COLUMNS)


@pytest.mark.parametrize("spelling", ["AUTO", "auto."])
def test_two_spellings_of_a_category_require_a_choice(spelling):
    frame = make_log(range(3), x=["auto", spelling, "\uff41uto"])
    with pytest.raises(InputError, match=r"column x: .* look like one category.*categorical=\[x\]"):
        load_dataset(frame, columns=COLUMNS)
    assert {*load_dataset(frame, columns=COLUMNS, categorical="x").spec.observation_names} == {
        "x=auto",
        f"x={spelling}",
    }
