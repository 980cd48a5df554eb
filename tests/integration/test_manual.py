"""Run the manual's code blocks as printed, except that training gets tiny networks, and check its links."""

import re
import shlex
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.algos import ALGORITHMS
from cppo_torch.loading.formats import d4rl

pytestmark = pytest.mark.usefixtures("skip_training_curves")

ROOT = Path(__file__).parents[2]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
INSTALL_PROGRAMS = ("python3.14", "scripts/test.sh")  # they would download every dependency


@pytest.fixture(scope="module")
def hopper_path(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("hopper")):
        assert cli.main(["collect", "hopper", "rows=400", "workers=1", "out=hopper.hdf5"]) == 0
        return Path("hopper.hdf5").resolve()


@pytest.fixture
def run_page(tmp_path, monkeypatch, hopper_path):
    """Return a function that runs a page's blocks among the files that they name, and returns its Python variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path))
    for path in ("logs.hdf5", "monday.hdf5", "tuesday.hdf5", d4rl.get_cache_path("hopper-medium-v2")):
        shutil.copy(hopper_path, path)
    arrays = toy.arrays(episodes=1, length=400)
    level, flow = arrays["observations"].T
    columns = {"level": level, "flow": flow, "valve": 50 + 50 * arrays["actions"][:, 0], "profit": arrays["rewards"]}
    pl.DataFrame(columns | {"stamp": 30 * np.arange(400)}).write_csv("logs.csv")
    train, train_batch = cppo.train, cppo.train_batch
    monkeypatch.setattr("cppo_torch.training.batching.count_workers", lambda _: 1)
    monkeypatch.setattr(
        cppo, "train_batch", lambda jobs, out: train_batch([(*job[:2], toy.tiny(**job[2])) for job in jobs], out)
    )
    monkeypatch.setattr(cppo, "train", lambda *arguments, **keywords: train(*arguments, **toy.tiny(**keywords)))

    def run_command(line):
        program, *arguments = shlex.split(line)
        if program == "export":
            monkeypatch.setenv(*arguments[0].split("="))
        elif program not in INSTALL_PROGRAMS:
            assert program == "cppo" and cli.main(arguments + toy.overrides() * (arguments[0] == "train")) == 0, line

    def run_blocks(page, block_count=None):
        namespace = {}
        for language, code in CODE_BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))[:block_count]:
            if file_name := re.match(r"# (\w+\.(py|yaml))\n", code):
                Path(file_name[1]).write_text(code)
            elif language == "python":
                exec(code, namespace)
            elif language != "csv":
                for line in code.replace("\\\n", "").splitlines():
                    run_command(line)
        return namespace

    return run_blocks


def test_readme(run_page):
    assert run_page("README.md")["action"].shape == (3,)
    assert len(list(Path("runs").glob("*/result.json"))) == 3


def test_tutorial(run_page, capsys):
    pytest.importorskip("onnxscript")
    namespace = run_page("docs/tutorial.md")
    output = " ".join(capsys.readouterr().out.split())
    assert "suggested roles exogenous=[feed]" in output and "limits exceeded in an estimated" in output
    assert len(namespace["temperatures"]) == 500 and 0 < np.abs(np.diff(namespace["valves"])).max() <= 3
    assert Path("step-response/simulation.png").exists() and Path("replay/simulation.csv").exists()


def test_data_page(run_page):
    namespace = run_page("docs/data.md")
    assert len(namespace["data"]) == 4 and namespace["env"].unwrapped.g == 9.81
    assert len(cppo.load_dataset("pendulum.hdf5")) == 2000


def test_problem_page(run_page):
    run_page("docs/tutorial.md", block_count=1)  # writes kiln.csv
    namespace = run_page("docs/problem.md")
    assert abs(namespace["action"][0] - 60) <= 6 and (namespace["low"] <= namespace["high"]).all()


def test_sweeps_page(run_page):
    pytest.importorskip("tensorboard")
    run_page("docs/sweeps.md")
    assert "## Verdicts" in Path("runs/sweep/report/report.md").read_text()
    assert len(list(Path("runs").glob("*-logs-mopo-seed1*/tensorboard/events*"))) == 1


def test_baselines_page(run_page, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    try:
        run_page("docs/baselines.md")
    finally:
        ALGORITHMS.pop("cautious", None)
        sys.modules.pop("cautious", None)
    assert len(list(Path("runs/cautious").glob("*/result.json"))) == 2


def test_exact_page(run_page, capsys):
    run_page("docs/exact.md")
    assert capsys.readouterr().out.count("Solution(lower=") == 3
    assert len(list(Path("runs").glob("*/result.json"))) == 3


def read_prose(path):
    return CODE_BLOCK.sub("", path.read_text(encoding="utf-8"))


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", read_prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_resolve():
    broken_links = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for file_name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", read_prose(page)):
            target = page.parent / file_name if file_name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {file_name}#{anchor}")
    assert broken_links == []
