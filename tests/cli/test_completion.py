import os
import shutil
import subprocess
import sys

import pytest

from cppo_torch import cli


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cppo re", ["report ", "resume "]),
        ("cppo train sac.critic_l", ["sac.critic_lr=", "sac.critic_lr_decay="]),
        ("cppo train -m algo=mo", ["mobile ", "mopo ", "morel "]),
        ("cppo train algo=cppo,ml", ["cppo,mle "]),
        ("cppo train algo=mopo algo.", ["algo.weight="]),
        ("cppo train algo.adv", ["algo.adversary=", "algo.adversary_steps="]),
        ("cppo train preset=r", ["rambo "]),
        ("cppo train hydra/launcher=ba", ["basic ", "batched "]),
        ("cppo evaluate run json=", ["false ", "true "]),
        ("cppo train data=", []),
        ("cppo unknown x", []),
    ],
)
def test_query_lists_candidates(monkeypatch, capsys, line, expected):
    monkeypatch.setenv("COMP_LINE", f"{line} seed=1")
    monkeypatch.setenv("COMP_POINT", str(len(line)))
    assert cli.main(["-sc", "query=bash"]) == 0
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
@pytest.mark.parametrize("prefix", ["", "train"])
def test_install_script_registers_completion(prefix):
    script = f'eval "$("$PYTHON" -m cppo_torch {prefix} -sc install=bash)" && complete -p cppo'
    output = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PYTHON": sys.executable}, text=True)
    assert "-C 'cppo -sc query=bash' cppo" in output
