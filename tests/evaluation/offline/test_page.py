import re
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from helpers import toy
from helpers.judged import JUDGE

import cppo_torch as cppo


def read_table_row(page, label):
    row = re.search(f"<th>{re.escape(label)}</th>(.*?)</tr>", page, re.DOTALL)[1]
    return [float(value) for value in re.findall(r"<td>([\d.]+)", row)]


def test_page_reports_gain_limits_and_travel_in_user_units(tmp_path):
    arrays, name = toy.arrays(), "<script>level</script>"
    arrays["actions"] *= 100
    data = cppo.load_dataset(arrays, state_limits={"observations[0]": (None, 0.4)})
    data = replace(data, spec=replace(data.spec, observation_names=(name, "flow")))
    signs = iter(np.resize([1, -1], 100))
    result = cppo.evaluate(
        lambda rows: np.full(len(rows), 30.0 * next(signs)), data=data, judge=JUDGE | {"fqe_steps": 0}, out=tmp_path
    )
    page = (tmp_path / "verdict.html").read_text(encoding="utf-8")
    assert "<script" not in page and name in unescape(page) and not re.search(r"src=|href=|url\(", page)
    gain = float(re.search('class="gain">(.*?)<', page)[1])
    assert gain == pytest.approx(result["gain"] / sum(0.99 ** np.arange(50)), rel=0.01)
    violation_rates = [np.mean(arrays["observations"][:, 0] > 0.4), result["violation_rate"]]
    assert read_table_row(page, "Beyond a declared limit") == pytest.approx(100 * np.array(violation_rates), rel=0.01)
    logged_travel = np.abs(np.diff(arrays["actions"].reshape(20, 50))).mean()
    assert read_table_row(page, "actions[0]") == pytest.approx([logged_travel, 60, 60 / logged_travel], rel=0.01)
    assert [len(points.split()) for points in re.findall('points="(.*?)"', page)] == [50] * 6
