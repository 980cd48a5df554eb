import sys

import pytest
from helpers.sources import record_arrays

from cppo_torch import InputError, load_dataset, make_env
from cppo_torch.tasks import find_task


def test_lookup_is_exact():
    assert find_task("antmaze-umaze").terminated is None
    with pytest.raises(InputError, match="did you mean hopper"):
        find_task("hoper")
    with pytest.raises(InputError, match="no faithful environment"):
        make_env("maze2d-umaze")


def test_score_uses_the_task_references():
    assert [find_task("hopper").score(value) for value in (-20.272305, 3234.3)] == pytest.approx([0, 100])
    assert find_task("Hopper-v5").score(3234.3) is None
    named = find_task('Pendulum-v1 {"references": [-1200, -200], "max_episode_steps": 7, "g": 3}')
    assert (named.score(-700), named.step_limit, make_env(named.name).unwrapped.g) == (50, 7, 3)


def test_module_is_imported_only_from_a_user_setting(tmp_path, monkeypatch):
    entry = "gymnasium.envs.classic_control:PendulumEnv"
    (tmp_path / "own_envs.py").write_text(f"import gymnasium; gymnasium.register('Own-v0', {entry!r})")
    monkeypatch.syspath_prepend(tmp_path)
    for stored in (find_task, make_env):
        with pytest.raises(InputError, match="unknown task"):
            stored("own_envs:Own-v0")
    assert "own_envs" not in sys.modules
    assert load_dataset(record_arrays("Pendulum-v1"), "own_envs:Own-v0").spec.task == "Own-v0"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ('Pendulum-v1 {"gravity": 3}', "cannot be built"),
        ("Pendulum-v1 {g: 3}", "not JSON"),
        ('Pendulum-v1 {"references": [1]}', "two different returns"),
        ('Hopper-v5 {"legacy_margins": "no"}', "true or false"),
    ],
)
def test_invalid_task_settings_are_rejected(name, message):
    with pytest.raises(InputError, match=message):
        find_task(name)
