import pytest

from cppo_torch.loading.stored_options import select_safe_options


@pytest.mark.parametrize("prefix", ["", "plugin:"])
def test_task_module_is_removed_and_settings_are_preserved(prefix):
    task = 'Pendulum-v1 {"g": 9.81}'
    assert select_safe_options({"options": {"task": prefix + task}}) == {"task": task}
