import subprocess
import sys
from pathlib import Path

import pytest

import cppo_torch
from cppo_torch.cli.help import COMMANDS, describe_command
from cppo_torch.config.description import list_settings

ROOT = Path(__file__).parents[2]


def test_reference_page_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "generate_reference.py"], encoding="utf-8")
    advice = "run: python scripts/generate_reference.py > docs/reference.md"
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == generated, advice


@pytest.mark.parametrize("command", COMMANDS)
def test_every_setting_has_a_description(command):
    assert [item.key for item in describe_command(command).sections["Settings"] if not item.description] == []


@pytest.mark.parametrize("name", ["CPPO", "MOPO", "MOReL", "COMBO", "RAMBO", "MOBILE"])
def test_every_algorithm_setting_has_a_description(name):
    assert [item.key for item in list_settings(getattr(cppo_torch, name)) if not item.description] == []
