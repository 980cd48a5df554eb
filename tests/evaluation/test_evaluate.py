"""`cppo evaluate` and `cppo rank`, for every kind of policy."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import toy
from helpers.judged import JUDGE, judge_overrides, steer, true_value
from helpers.runs import train
from PIL import Image

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.storage import json_files


class LineEnv(gym.Env):
    """The toy system, drawn as a dot."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 40}  # noqa: RUF012
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None, can_render=True):
        self.render_mode, self.can_render = render_mode, can_render

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.normal(0, 0.4, 2), 0
        return self.state, {}

    def step(self, action):
        reward, self.steps = -((self.state[0] - 0.5) ** 2), self.steps + 1
        self.state = toy.mean_step(self.state, action) + toy.NOISE * self.np_random.normal(size=2)
        return self.state, reward, False, False, {}

    def render(self):
        if not self.can_render:
            raise RuntimeError("no screen")
        frame = np.zeros((8, 64, 3), np.uint8)
        frame[:, self.steps] = 255
        return frame


gym.register("ToyLine-v0", LineEnv, max_episode_steps=50)
gym.register("ToyLineUnlimited-v0", LineEnv)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("log.npz", **toy.arrays())


def evaluate_offline(policy, data=None, **options):
    return cppo.evaluate(policy, data=data or toy.dataset(), judge=JUDGE, **options)


def run_command(capsys, command, *arguments):
    assert cli.main([command, *arguments, "data=log.npz", "json=true", *judge_overrides()]) == 0
    return json.loads(capsys.readouterr().out)


def test_run_checkpoint_export_and_function_get_same_verdict():
    pytest.importorskip("onnxscript")
    train("run")
    cppo.export("run", "policy.onnx")
    policy, expected = cppo.load_policy("run"), evaluate_offline("run")
    for source in ("run/checkpoint-0000000060.safetensors", "policy.onnx", policy, lambda rows: policy(rows)):
        result = evaluate_offline(source)
        assert result["pessimistic_value"] == pytest.approx(expected["pessimistic_value"], rel=1e-2)
    returns = [cppo.evaluate(source, 2, task="ToyLine-v0")["returns"] for source in ("run", "policy.onnx")]
    np.testing.assert_allclose(*returns, rtol=1e-4)


def test_external_onnx_with_batch_size_one():
    pytest.importorskip("onnxruntime")
    parser = pytest.importorskip("onnx.parser")
    graph = "g (float[1,2] x) => (float[1,1] y) <float[2,1] w = {-2, 0}> { z = MatMul(x, w)  y = Tanh(z) }"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    Path("external.onnx").write_bytes(model.SerializeToString())
    expected = evaluate_offline(lambda rows: np.tanh(-2 * rows[:, 0]))["mle_value"]
    assert evaluate_offline("external.onnx")["mle_value"] == pytest.approx(expected, rel=1e-2)
    Path("external.onnx").write_bytes(b"damaged")
    with pytest.raises(cppo.InputError, match=r"external\.onnx cannot be read"):
        evaluate_offline("external.onnx")


def test_dope_policy_is_evaluated_with_its_noise():
    shapes = {"fc0": (4, 2), "fc1": (4, 4), "last_fc": (1, 4), "last_fc_log_std": (1, 4)}
    arrays = {f"{name}/weight": np.zeros(shape) for name, shape in shapes.items()}
    np.savez("dope.npz", **arrays, **{f"{name}/bias": np.zeros(shape[0]) for name, shape in shapes.items()})
    rng = np.random.default_rng(0)
    assert evaluate_offline("dope.npz") == evaluate_offline("dope.npz")
    noisy = evaluate_offline(lambda rows: np.tanh(rng.standard_normal((len(rows), 1))))["mle_value"]
    assert evaluate_offline("dope.npz")["mle_value"] == pytest.approx(noisy, rel=0.2)
    assert evaluate_offline("dope.npz")["mle_value"] < evaluate_offline(lambda rows: 0 * rows[:, 0])["mle_value"] - 2


def test_command_matches_python_call_and_writes_new_directory(capsys):
    Path("controller.py").write_text("from helpers.judged import steer\nact = steer(0.5)\n")
    result = run_command(capsys, "evaluate", "controller.py:act")
    directory = Path(result.pop("out"))
    assert result == evaluate_offline(steer(0.5), cppo.load_dataset("log.npz"))
    assert json.loads((directory / "evaluation.json").read_text()) == result | {"format": json_files.FORMAT}
    assert {path.name for path in directory.iterdir()} == {
        "evaluation.json",
        "verdict.html",
        "radius.png",
        "trajectories.png",
    }
    before = {path: path.read_bytes() for path in directory.iterdir()}
    assert cli.main(["evaluate", "controller.py:act", "data=log.npz", f"out={directory}"]) == 1
    assert "already exists" in capsys.readouterr().err and before == {path: path.read_bytes() for path in before}
    assert cli.main(["evaluate", "controller.py:act", "data=log.npz", *judge_overrides()]) == 0
    assert result["verdict"] in capsys.readouterr().out


def test_environment_adds_returns_and_video_without_changing_verdict():
    data = cppo.load_dataset(toy.arrays(), task="ToyLine-v0")
    result, offline_only = (
        evaluate_offline(steer(0.5), data, episodes=100, out="online"),
        evaluate_offline(steer(0.5), data, episodes=0),
    )
    assert result["simulated_value"] == pytest.approx(true_value(steer(0.5), data), abs=0.3)
    assert offline_only["return_mean"] is None and offline_only["pessimistic_value"] == result["pessimistic_value"]
    with Image.open("online/video.gif") as video:
        assert (video.n_frames, video.info["duration"]) == (25, 50)
        video.seek(3)
        assert np.array(video.convert("L"))[0].argmax() == 6


def test_pendulum_video_needs_no_display():
    cppo.evaluate(lambda rows: np.ones((len(rows), 1)), task="Pendulum-v1", episodes=1, out="online")
    with Image.open("online/video.gif") as video:
        assert video.n_frames == 100  # every second step of 200, at 30 steps a second


def test_render_error_omits_only_video(caplog):
    result = cppo.evaluate(steer(0.5), task='ToyLine-v0 {"can_render": false}', out="online")
    assert result["return_mean"] > -2 and "no screen" in caplog.text
    assert [path.name for path in Path("online").iterdir()] == ["evaluation.json"]


def test_function_receives_stacked_history_in_environment():
    data = cppo.load_dataset(toy.arrays(), task="ToyLine-v0", history=2)
    widths = set()
    evaluate_offline(lambda rows: widths.add(rows.shape[1]) or steer(0.5)(rows), data, episodes=1)
    assert widths == {5}


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda rows: rows, r"shape \(2, 1\), got \(2, 2\)"),
        (lambda rows: np.full(len(rows), np.nan), r"actions\[0\]=nan"),
        (lambda row: float(row[0]), "failed on observations of shape"),
        ("log.npz", "not a DOPE policy"),
        ("controller.py", "name of a function"),
        (3, "not int"),
    ],
)
def test_invalid_policy_is_rejected_before_model_fit(monkeypatch, policy, message):
    monkeypatch.setattr(toy.DynamicsTrainer, "run_steps", None)
    with pytest.raises(cppo.InputError, match=message):
        cppo.evaluate(policy, data=toy.dataset(), out="evaluation")
    assert not Path("evaluation").exists()


def test_mismatched_columns_are_rejected():
    def rename_columns(*names):
        data = toy.dataset()
        return replace(data, spec=replace(data.spec, observation_names=names))

    train("run", cppo.BC(), rename_columns("level", r"$\flow$"))
    assert (
        evaluate_offline("run")["mle_value"]
        == evaluate_offline("run", rename_columns("level", r"$\flow$"), out="plots")["mle_value"]
    )
    with pytest.raises(cppo.InputError, match=r"observations \['level'.*has \['flow', 'level'\]"):
        evaluate_offline("run", rename_columns("flow", "level"))
    with pytest.raises(cppo.InputError, match="history=2"):
        evaluate_offline("run", cppo.load_dataset(toy.arrays(), history=2))
    with pytest.raises(cppo.InputError, match=r"task=.*data="):
        cppo.evaluate("run")


def test_run_is_evaluated_with_its_training_gamma():
    train("run", cppo.BC(), sac={"gamma": 0.8})
    assert (evaluate_offline("run")["gamma"], evaluate_offline("run")["horizon"]) == (0.8, 21)


def test_ranking_matches_true_values_and_preserves_rng_state():
    """The targets are well inside the dataset's range, so that pessimism is about equal for all."""
    data, before = toy.dataset(), torch.get_rng_state()
    policies = {f"<lambda> #{index}": steer(target) for index, target in enumerate((-0.2, 0.3, -0.5, 0.0))}
    rows = cppo.rank(list(policies.values()), data, judge=JUDGE)
    assert [row["policy"] for row in rows] == sorted(policies, key=lambda name: -true_value(policies[name], data))
    assert rows[1]["pessimistic_value"] == evaluate_offline(steer(0.0))["pessimistic_value"]
    assert torch.equal(torch.get_rng_state(), before)


def test_runs_and_checkpoints_are_ranked_under_one_radius(capsys):
    run_radii = [train(f"runs/seed={seed}", seed=seed, checkpoint_seconds=0, keep=3)["verdict_xi"] for seed in (0, 1)]
    train("cloned", cppo.BC(), keep=1)
    rows = run_command(capsys, "rank", "cloned", "runs/seed=0", "runs/seed=1", "checkpoints=true")
    assert rows == cppo.rank(["cloned", "runs"], cppo.load_dataset("log.npz"), True, JUDGE)
    earlier = {f"runs/seed={seed}/checkpoint-00000000{updates}.safetensors" for seed in (0, 1) for updates in (20, 40)}
    assert {row["policy"] for row in rows} == {"cloned", "runs/seed=0", "runs/seed=1"} | earlier
    assert len({row["verdict_xi"] for row in rows}) == 1 < len(set(run_radii))
    assert cli.main(["rank", "runs", "data=log.npz", *judge_overrides()]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 4


def test_last_checkpoint_is_ranked_if_run_delivered_another_policy(monkeypatch):
    monkeypatch.setattr("cppo_torch.evaluation.offline.selection.choose_candidate", lambda *arguments: "clone")
    train("run", keep=1)
    rows = cppo.rank("run", toy.dataset(), True, JUDGE)
    assert {row["policy"] for row in rows} == {"run", "run/checkpoint-0000000060.safetensors"}


def test_seed_and_model_settings_repeat_a_runs_verdict(capsys):
    expected = train("run", data=cppo.load_dataset("log.npz"), seed=2, precision="bfloat16", select=False)
    model = [f"judge.model.{key}={value}" for key, value in toy.TINY["model"].items()]
    arguments = ["evaluate", "run", "data=log.npz", "json=true", "judge.seed=2", "judge.fqe_steps=0", *model]
    assert cli.main(arguments) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["pessimistic_value"], result["lead"]) == pytest.approx(
        (expected["pessimistic_value"], expected["lead"])
    )
    assert cli.main([*arguments, "judge.rollouts=6"]) == 0
    assert json.loads(capsys.readouterr().out)["value_error"] != expected["value_error"]


def test_simulated_value_continues_a_truncated_episode(monkeypatch):
    monkeypatch.setattr("cppo_torch.simulation.episodes.DEFAULT_STEP_LIMIT", 10)
    monkeypatch.setattr(LineEnv, "step", lambda self, action: (self.state, -0.25, False, False, {}))
    data = cppo.load_dataset(toy.arrays(), task="ToyLineUnlimited-v0")
    result = evaluate_offline(steer(0.5), data, episodes=1)
    assert result["length_mean"] == 10 < result["horizon"]
    assert result["simulated_value"] == pytest.approx(-0.25 * sum(result["gamma"] ** np.arange(result["horizon"])))
