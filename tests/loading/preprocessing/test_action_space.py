import numpy as np
import pytest
from helpers.sources import COLUMNS, make_log, record_arrays

from cppo_torch import InputError, load_dataset


def test_bounds_precedence_is_user_then_task_then_data():
    arrays = record_arrays("Pendulum-v1")
    arrays["actions"] = arrays["actions"].clip(-0.5, 1.5)

    def get_bounds(**options):
        spec = load_dataset(arrays, **options).spec
        return (*spec.action_low, *spec.action_high)

    assert get_bounds() == (-0.5, 1.5)
    assert get_bounds(task="Pendulum-v1") == (-2, 2)
    assert get_bounds(task="Pendulum-v1", action_low=-1) == (-1, 2)
    assert get_bounds(action_low=[-3], action_high=4) == (-3, 4)
    arrays["actions"][5] = 2.5
    assert load_dataset(arrays, "Pendulum-v1").actions[5] == 2 and arrays["actions"][5] == 2.5


def test_integer_array_is_discrete_by_default():
    arrays = record_arrays("CartPole-v1")
    arrays["actions"] = (10 * arrays["actions"][:, 0] - 3).astype(int)
    assert load_dataset(arrays).spec.choices == (-3, 7)
    assert load_dataset(arrays, discrete=False).spec.choices == ()


def test_integer_actions_come_from_dtypes_or_settings():
    arrays = {"obs": np.arange(6.0), "actions": np.arange(12).reshape(6, 2) % 3, "rewards": np.ones(6)}
    assert load_dataset(arrays).spec.integer_actions == (0, 1)
    assert load_dataset(arrays, discrete=False).spec.integer_actions == ()
    frame, columns = make_log(range(6), v=np.arange(6) / 2), COLUMNS | {"actions": ["v", "u"]}
    assert load_dataset(frame, columns=columns).spec.integer_actions == ()
    assert load_dataset(frame, columns=columns, integer_actions="u").spec.integer_actions == (1,)
    assert load_dataset(frame, columns=columns, integer_actions="u", period=2).actions.tolist() == [
        [0.25, 0],
        [1.25, 2],
    ]
    with pytest.raises(InputError, match=r"row 1, column v: 0\.5 is not a whole number"):
        load_dataset(frame, columns=columns, discrete=True)
