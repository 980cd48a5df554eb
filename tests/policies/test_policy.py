import numpy as np
import pytest
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo


def test_policy_accepts_row_or_batch_in_dataset_units(tmp_path):
    arrays = toy.arrays()
    arrays["actions"] = 50 + 50 * arrays["actions"]
    train(tmp_path, data=cppo.load_dataset(arrays))
    policy, rows = cppo.load_policy(tmp_path), arrays["observations"][::-1][:9]
    actions = policy(rows)
    assert actions.shape == (9, 1) and ((actions > 10) & (actions < 100)).all() and actions.std() > 0
    np.testing.assert_allclose([policy(list(row)) for row in rows], actions, rtol=1e-5)
    with pytest.raises(cppo.InputError, match="rows of 2"):
        policy([1.0, 2.0, 3.0])
    with pytest.raises(cppo.InputError, match="nan in row 1"):
        policy([[0, 0], [0, np.nan]])
