import subprocess
import sys

import numpy as np
import pytest
from helpers.sources import record_arrays

from cppo_torch.cli import main


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_inspect_prints_a_summary_and_never_overwrites_a_plot(tmp_path, capsys):
    rows = "".join(f"{x},7,{x % 2},{-x},{x // 3},{int(x == 5)}\n" for x in range(6))
    (tmp_path / "log.csv").write_text(f"$x_$,fixed,u,r,run,end\n{rows}")
    (tmp_path / "log.png").write_text("mine")
    arguments = ["observations=['$x_$',fixed]", "actions=[u]", "reward=r", "episode=run", "terminal=end"]
    command = ["inspect", "log.csv", *(f"columns.{argument}" for argument in arguments)]
    assert main(command) == 0
    text = " ".join(capsys.readouterr().out.split())
    for expected in (
        "rows 6 read, 5 kept, 1 dropped (no successor)",
        "transitions 5",
        "episodes 2: 1 terminated, 1 truncated",
        "return mean -6.5, median -6.5, from -12 to -1",
        f"$x_$ 0 5 2.6 {np.std([0, 1, 3, 4, 5]):.6g}",
        "constant columns fixed",
        "a goal or a failure",
    ):
        assert expected in text
    assert (tmp_path / "log.png").read_text() == "mine" and (tmp_path / "log-2.png").read_bytes()[1:4] == b"PNG"
    assert main([*command, "picture=log.png"]) == 1 and (tmp_path / "log.png").read_text() == "mine"


def test_inspect_counts_resets_without_importing_torch():
    np.savez("a.npz", **{key: record_arrays("Pendulum-v1")[key] for key in ("observations", "actions", "rewards")})
    code = (
        "import sys, cppo_torch.cli as c; c.main(['inspect', 'a.npz', 'picture=none']); print('torch' in sys.modules)"
    )
    text = " ".join(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "unflagged jumps 4" in text and "after row 199" in text and text.endswith("False")
