"""The names that users' programs, commands and parsers depend on. Removing one is a breaking change."""

import inspect
import json
import re
from annotationlib import Format
from contextlib import chdir
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from helpers import toy

import cppo_torch as cppo
from cppo_torch import cli, exact
from cppo_torch.algos import Algorithm
from cppo_torch.algos.base import Method
from cppo_torch.exact.interface import ModelClass, VersionSpace

PACKAGE_PARAMETERS = {
    "load_dataset": "source",
    "train": "algorithm data out",
    "resume": "",
    "evaluate": "policy episodes data out judge",
    "rank": "policies data checkpoints",
    "report": "",
    "export": "",
    "collect": "task rows policy",
    "make_env": "",
    "load_policy": "",
    "fit_dynamics": "data",
    "load_dynamics": "path",
    "DynamicsModel.simulate": "observation actions steps",
    "CPPO": "xi adversary risk slope width",
    "MLE": "",
    "BC": "",
    "MOPO": "weight",
    "MOReL": "deviations halt_cost",
    "COMBO": "weight samples",
    "RAMBO": "weight rate model_steps batch",
    "MOBILE": "weight members samples",
    "History": "spec",
    "History.push": "observation action",
    "Columns": "",
    "Dataset": "",
    "Policy": "",
}
EXACT_PARAMETERS = {
    "solve": "model_class states actions next_states xi delta tolerance",
    "maximise": "space",
    "assess": "space policy",
    "ps_po": "space steps seed",
    "pessimistic_value_iteration": "space delta scale",
    "rectangular_robust": "space delta scale",
    "rkhs_features": "points length_scale",
    "Tabular": "rewards gamma initial terminal",
    "Tabular.fit": "states actions next_states xi",
    "Finite": "rewards gamma initial kernels",
    "Linear": "rewards gamma initial phi mu",
    "LinearMixture": "rewards gamma initial psi",
    "LowRank": "rewards gamma initial phis mus",
    "LowRank.block": "rewards gamma initial decoders latent_kernels emissions",
    "Factored": "rewards gamma initial sizes parents",
    "KNR": "rewards gamma initial phi edges sigma weight_bound",
    "JinLinear": "rewards gamma initial phi",
    "LQR": "state_cost action_cost gamma initial sigma weight_bound",
}
HOOK_PARAMETERS = {
    "start": "",
    "outcome": "forecast mean std",
    "penalty": "forecast",
    "halt": "forecast",
    "logged_halt": "rows",
    "update_model": "visited",
    "critic_loss": "batch",
    "actor_loss": "batch",
    "metrics": "",
    "summary": "",
}
DATA_KEYS = """data task termination action_low action_high discrete cut_jumps max_gigabytes mirror reward decimal
    angles period max_gap history columns.observations columns.actions columns.reward columns.episode columns.terminal
    columns.truncation columns.next_observations columns.time"""
EVALUATOR_KEYS = """judge.xi judge.gamma judge.seed judge.model.steps judge.rollouts judge.clone_steps judge.fqe_steps
    judge.device judge.progress"""
COMMAND_KEYS = {
    "train": f"""{DATA_KEYS} {EVALUATOR_KEYS} algo preset experiment objective out steps seed verdict checkpoint_seconds
        keep device threads precision compile progress eval.episodes eval.every wandb.project wandb.entity wandb.group
        wandb.offline model.steps model.cache model.shortcut rollout.jitter rollout.spread rollout.favour rollout.noise
        sac.gamma sac.foresight sac.optimiser algo.xi algo.adversary algo.risk algo.slope algo.width""",
    "inspect": f"{DATA_KEYS} picture",
    "evaluate": f"{DATA_KEYS} {EVALUATOR_KEYS} episodes out video json",
    "rank": f"{DATA_KEYS} {EVALUATOR_KEYS} checkpoints",
    "collect": "rows policy noise seed workers out",
    "dashboard": "entity project",
    "exact": "xi delta method model structure gamma n seed epsilon tolerance out start decimal columns.state",
    "resume": "run",
    "export": "run file",
    "report": "",
}
TRAIN_VALUES = {
    "algo": "cppo mle bc mopo morel combo rambo mobile",
    "preset": "bc mopo morel combo rambo mobile",
    "experiment": "d4rl d4rl_random",
}
RESULT_KEYS = """score return_mean return_std returns length_mean xi constraint multiplier model_error gamma updates
    seconds verdict better pessimistic_value value_error verdict_xi mle_value behaviour_value clone_value failure_value
    lead coverage state_error calibration horizon algo data data_hash seed task format"""
METRIC_KEYS = """seconds model/step model/loss model/held_out_error eval/return_mean eval/score policy/update
    policy/critic_loss policy/actor_loss policy/value policy/value_max policy/value_bound policy/entropy
    policy/temperature policy/xi policy/constraint policy/multiplier policy/imagined_reward policy/imagined_halt
    policy/imagined_ending"""
SPEC_FIELDS = "observation_names action_names action_low action_high choices angles task termination history period"
SCORED_TASK = 'Pendulum-v1 {"references": [-1200, -150]}'


def find_missing(expected, found):
    return sorted(set(expected.split()) - set(found))


def list_files(directory):
    return [path.name for path in Path(directory).iterdir()]


@pytest.fixture(scope="module")
def dataset():
    return cppo.collect(SCORED_TASK, 400)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, dataset):
    with chdir(tmp_path_factory.mktemp("public")):
        directory = Path(cppo.train(cppo.CPPO(), dataset, **toy.tiny(model={"cache": False}))["out"])
        assert directory.parent == Path("runs")
        return directory.resolve()


@pytest.mark.parametrize(
    ("owner", "signatures"), [(cppo, PACKAGE_PARAMETERS), (exact, EXACT_PARAMETERS), (Method, HOOK_PARAMETERS)]
)
def test_callables_keep_their_parameters_in_order(owner, signatures):
    for name, expected in signatures.items():
        parameters = inspect.signature(
            reduce(getattr, name.split("."), owner), annotation_format=Format.STRING
        ).parameters
        assert not find_missing(expected, parameters), name
        if owner is not cppo:
            assert [key for key in parameters if key in expected.split()] == expected.split(), name


def test_errors_keep_their_base_classes():
    assert issubclass(cppo.InputError, ValueError) and issubclass(cppo.DivergenceError, ArithmeticError)


def test_exact_objects_keep_their_attributes():
    model_class = exact.Tabular(np.array([[0.0, 0.5], [1.0, 0.0]]), 0.9, np.array([1.0, 0.0]))
    solution = exact.solve(model_class, *np.random.default_rng(0).integers(2, size=(3, 200)))
    assert isinstance(model_class, ModelClass) and isinstance(solution.space, VersionSpace)
    assert isinstance(solution, exact.Solution) and hasattr(exact.KNR, "cells")
    assert not find_missing("policy lower upper certified worst_model xi coverage space", dir(solution))
    assert not find_missing("mle mle_policy distance contains value coverage", dir(solution.space))
    posterior = exact.ps_po(solution.space, steps=2)
    assert isinstance(posterior, exact.PosteriorSolution) and not find_missing("policy values", dir(posterior))


def test_plugins_keep_their_attributes(tmp_path, dataset):
    observed = {}

    class Probe(Method):
        def penalty(self, forecast):
            observed.update(settings=self.settings, parts=dir(self.parts), unit=self.parts.data.rewards.unit)
            return 0 * forecast.novelty

    class ProbeAlgorithm(Algorithm):
        name = "public-name-probe"

        def build(self, parts):
            return Probe(parts, self)

    try:
        cppo.train(ProbeAlgorithm(), dataset, tmp_path, **toy.tiny(steps=2, verdict=False, eval={"episodes": 0}))
    finally:
        del cppo.algos.ALGORITHMS[ProbeAlgorithm.name]
    assert isinstance(observed["settings"], ProbeAlgorithm) and observed["unit"] > 0
    assert not find_missing("data dynamics agent", observed["parts"])


@pytest.mark.parametrize(("command", "keys"), COMMAND_KEYS.items())
def test_help_lists_the_keys(capsys, command, keys):
    assert cli.main([command, "--help"]) == 0
    assert not find_missing(keys, re.findall(r"^ +([\w.]+)=", capsys.readouterr().out, re.MULTILINE))


@pytest.mark.parametrize(("key", "values"), TRAIN_VALUES.items())
def test_config_groups_keep_their_options(capsys, key, values):
    for value in values.split():
        assert cli.main(["train", f"{key}={value}", "--cfg", "job"]) == 0
        assert key == "experiment" or "algo:" in capsys.readouterr().out


def test_settings_keep_their_values(tmp_path):
    settings = toy.tiny(steps=2, verdict=False, rollout={"noise": "widened"}, sac={"optimiser": "adam"})
    for index, adversary in enumerate(("halt", "shift", "halt+shift")):
        result = cppo.train(cppo.CPPO(adversary=adversary), toy.dataset(), tmp_path / str(index), **settings)
        assert result["updates"] == 2
    arrays = toy.arrays()
    arrays["terminals"] = arrays.pop("timeouts")
    for termination in ("goal", "failure", "neutral", "timeout"):
        data = cppo.load_dataset(arrays, task="none", termination=termination)
        assert data.terminals.any() == (termination != "timeout")


@pytest.mark.parametrize(
    "names",
    [
        "observations actions rewards next_observations terminals timeouts",
        "obs acts rews next_obs terminations truncations",
        "states actions rewards next_states terminated truncated",
        "states actions rewards next_states dones timeouts",
    ],
)
def test_array_keys_are_recognized(names):
    arrays = toy.arrays()
    arrays["terminals"][49], arrays["timeouts"][49] = True, False
    data = cppo.load_dataset(dict(zip(names.split(), arrays.values(), strict=True)), termination="failure")
    assert (len(data), data.terminals.sum(), data.truncations.sum()) == (1000, 1, 19)


def test_d4rl_tasks_keep_their_names():
    from cppo_torch.tasks import find_task

    names = ["hopper", "walker2d", "halfcheetah", "ant", "pen", "door", "hammer", "relocate", "kitchen"]
    names += [f"maze2d-{size}{reward}" for size in ("open", "umaze", "medium", "large") for reward in ("", "-dense")]
    names += [f"antmaze-{size}" for size in ("umaze", "medium", "large")]
    assert [find_task(name).name for name in names] == names


def test_run_keeps_its_files_and_keys(run_directory):
    assert not find_missing("run.json metrics.jsonl policy.safetensors curves.png", list_files(run_directory))
    assert list(run_directory.glob("checkpoint-*.safetensors"))
    assert not find_missing(RESULT_KEYS, json.loads((run_directory / "result.json").read_text()))
    lines = (run_directory / "metrics.jsonl").read_text().splitlines()
    assert not find_missing(METRIC_KEYS, [key for line in lines for key in json.loads(line)])
    assert cppo.resume(run_directory)["out"] == str(run_directory)
    assert not find_missing(SPEC_FIELDS, vars(cppo.load_policy(run_directory).spec))


def test_failed_run_keeps_its_files(tmp_path, monkeypatch):
    def diverge(self, batch):
        raise cppo.DivergenceError("injected")

    monkeypatch.setattr(Method, "update_model", diverge)
    with pytest.raises(cppo.DivergenceError):
        cppo.train(cppo.MLE(), toy.dataset(), tmp_path, **toy.tiny())
    assert not find_missing("failure.json .data.safetensors", list_files(tmp_path))


def test_evaluation_keeps_its_files_and_keys(run_directory, dataset, tmp_path):
    settings = {"model": toy.TINY["model"], "rollouts": 4, "clone_steps": 2, "fqe_steps": 2, "progress": False}
    result = cppo.evaluate(run_directory, episodes=1, data=dataset, out=tmp_path, judge=settings)
    assert not find_missing("fqe_value simulated_value pessimistic_value out", result)
    assert not find_missing("evaluation.json radius.png trajectories.png video.gif", list_files(tmp_path))
    assert cppo.rank([run_directory], dataset, judge=settings)[0]["policy"] == str(run_directory)


def test_report_keeps_its_files(run_directory):
    cppo.report(run_directory.parent)
    files = list_files(run_directory.parent / "report")
    assert not find_missing("report.md report.tex report.csv report.html", files)


def test_onnx_export_keeps_its_interface(run_directory, tmp_path):
    onnx = pytest.importorskip("onnx")
    cppo.export(run_directory, tmp_path / "policy.onnx")
    model = onnx.load(tmp_path / "policy.onnx")
    assert [node.name for node in (*model.graph.input, *model.graph.output)] == ["observation", "action", "unfamiliar"]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert not find_missing(SPEC_FIELDS, json.loads(metadata["cppo"]))


def test_exact_problems_keep_their_names(capsys):
    assert cli.main(["exact", "--help"]) == 0
    expected = """tabular finite linear mixture knr rkhs lqr low-rank block factored jin frozenlake frozenlake-8x8
        cliffwalking cliffwalking-slippery taxi taxi-rainy calibrated"""
    assert not find_missing(expected, re.findall(r"[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize("method", ["cppo", "ps-po", "mle", "pevi", "robust"])
def test_exact_command_keeps_its_methods_and_files(tmp_path, method):
    assert cli.main(["exact", "tabular", f"method={method}", "xi=textbook", "tolerance=0.1", f"out={tmp_path}"]) == 0
    assert not find_missing("result.json policy.csv solution.png", list_files(tmp_path))


@pytest.mark.parametrize(
    "name", ["CPPO_CACHE", "CPPO_PLUGINS", "CPPO_D4RL_MIRROR", "D4RL_DATASET_DIR", "MINARI_DATASETS_PATH"]
)
def test_environment_variable_is_referenced(name):
    assert any(f'"{name}"' in path.read_text() for path in Path(cppo.__file__).parent.rglob("*.py"))
