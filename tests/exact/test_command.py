import csv
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from cppo_torch import exact
from cppo_torch.cli import main
from cppo_torch.cli.exact import USAGE
from cppo_torch.exact.output import plot
from cppo_torch.exact.problems.examples import EXAMPLES
from cppo_torch.exact.problems.toy_text import ENVIRONMENTS, ToyTextEnvironment

PLOT_SOLUTION = plot.plot_solution
SHOP_CSV = """episode,state,action,reward,next_state,done
1,$new$,wait,0,Café,0
1,Café,sell,5,gone,1
2,$new$,sell,1,gone,1
"""


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    """Plotting is slower than solving, so it is disabled except in the tests of the plot."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plot, "plot_solution", lambda *_: None)


def run_exact(*arguments, out="out"):
    assert main(["exact", *arguments, f"out={out}"]) == 0
    with Path(out, "policy.csv").open(encoding="utf-8") as file:
        policy = {row.pop("state"): {key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)}
    return json.loads(Path(out, "result.json").read_text()), policy


def write_table(text):
    Path("log.csv").write_text(text, encoding="utf-8")
    return "log.csv"


@pytest.mark.parametrize(
    "arguments",
    [
        *EXAMPLES,
        "frozenlake tolerance=0.01",
        "cliffwalking",
        "cliffwalking model=mixture",
        "frozenlake model=finite",
        *(f"tabular method={method}" for method in ("ps-po", "mle", "pevi", "robust")),
    ],
)
def test_builtin_bracket_is_below_true_value(arguments):
    result, _ = run_exact(*arguments.split())
    assert result["certified"] and result["truth_inside"]
    assert result["lower"] <= result["upper"] <= result["true_value"] + 1e-8 <= result["optimal_value"] + 2e-8


def test_usage_lists_every_problem():
    assert set(EXAMPLES) | set(ENVIRONMENTS) <= set(USAGE.split())


def run_episodes(env, policy, episodes, gamma=0.95):
    rng, returns = np.random.default_rng(0), np.zeros(episodes)
    for episode in range(episodes):
        state, _ = env.reset(seed=episode)
        for step in range(150):
            state, reward, terminated, _, _ = env.step(int(policy[state].cumsum().searchsorted(rng.random())))
            returns[episode] += gamma**step * reward
            if terminated:
                break
    return returns


@pytest.mark.parametrize("name", ["frozenlake", "cliffwalking-slippery", "taxi-rainy"])
def test_values_match_environment_rollouts(name):
    environment = ToyTextEnvironment(name)
    policy = environment.mdp.compute_optimal_policy(environment.truth)
    returns = run_episodes(environment.env, policy, 300)
    value = environment.mdp.evaluate_policy(environment.truth, policy).value
    assert abs(returns.mean() - value) < 4 * returns.std() / 300**0.5


def test_taxi_policy_has_positive_return():
    result, policy = run_exact("taxi")
    returns = run_episodes(
        ToyTextEnvironment("taxi").env, np.array([list(row.values()) for row in policy.values()]), 100, gamma=1
    )
    assert returns.min() > 0
    assert result["lower"] > result["optimal_value"] - 2


def test_vacuous_radius_and_missing_bound_are_reported(capsys):
    run_exact("taxi", "xi=textbook")
    assert "excludes no model" in capsys.readouterr().out
    result, _ = run_exact("lqr", "n=10", out="unstable")
    assert result["lower"] is None and not result["certified"]
    assert "minus infinity" in capsys.readouterr().out


def test_table_keeps_labels_and_matches_closed_form():
    result, policy = run_exact(write_table(SHOP_CSV), "xi=0", "known_rewards=true", "gamma=0.5")
    assert result["lower"] == pytest.approx(2.5)
    assert policy == {"$new$": {"sell": 0, "wait": 1}, "Café": {"sell": 1, "wait": 0}}
    assert run_exact("log.csv", "xi=0", "known_rewards=true", "start=['Café']", out="other")[0][
        "upper"
    ] == pytest.approx(5)


def test_custom_columns_and_integral_float_labels():
    path = write_table("From;Act;Pay;To\n10;a;1,5;2,0\n2;a;0;10,0\n")
    names = "columns.state=from columns.action=act columns.reward=pay columns.next_state=to"
    result, policy = run_exact(path, *names.split(), "xi=0", "gamma=0.5", "start=[10]")
    assert list(policy) == ["2", "10"]
    assert result["upper"] == pytest.approx(1.5 / (1 - 0.25))


def test_similar_labels_are_reported():
    notes = " ".join(run_exact(write_table(SHOP_CSV + "3,$new$,Sell,1,gone,1\n4,$new$,sell,2,gone,1\n"))[0]["notes"])
    assert "'Sell' and 'sell' are similar" in notes


def test_structure_file_matches_python_api():
    example = EXAMPLES["factored"](0)
    mdp, data = example.model_class.mdp, example.sample(300, np.random.default_rng(0))
    parents = np.eye(4) + np.roll(np.eye(4), 1, axis=1)
    np.savez("ring.npz", rewards=mdp.rewards, initial=mdp.initial, sizes=[2] * 4, parents=parents)
    np.savetxt("log.csv", np.transpose(data), "%d", ",", header="state,action,next_state", comments="")
    result, _ = run_exact("log.csv", "model=factored", "structure=ring.npz", f"gamma={mdp.gamma}")
    assert result["upper"] == pytest.approx(exact.solve(example.model_class, *data).upper, abs=1e-3)


@pytest.mark.parametrize("arguments", [["log.csv"], ["lqr", "n=10"]])
def test_plot_accepts_labels_with_math_syntax(arguments, monkeypatch):
    monkeypatch.setattr(plot, "plot_solution", PLOT_SOLUTION)
    write_table(SHOP_CSV.replace("$new$", r"$\oops{$"))
    run_exact(*arguments)
    assert Path("out/solution.png").read_bytes().startswith(b"\x89PNG")


def test_existing_results_are_not_overwritten(capsys):
    assert main(["exact", "finite"]) == main(["exact", "finite"]) == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["exact-finite", "exact-finite-2"]
    assert main(["exact", "finite", "out=runs/exact-finite"]) == 1
    assert "already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("taxy", "'taxy' is not a file, nor one of"),
        ("taxi gamma=1", "gamma=1.0 must be less than 1"),
        ("tabular xi=-1", "xi is -1.0"),
        ("tabular n=0", "n=0 must be greater"),
        ("tabular method=best", "method='best' must be one of"),
        ("knr gamma=0.5", "gamma=0.5 does not apply"),
        ("frozenlake model=jin", "requires its features"),
        ("frozenlake model=jin structure=objects.npz", "objects.npz: cannot be read"),
        ("frozenlake model=linear structure=small.npz", "small.npz: model=linear requires the arrays mu"),
        ("frozenlake model=jin structure=log.csv", "log.csv: cannot be read"),
        ("log.csv columns.reward=pay", "no column 'pay'"),
        ("log.csv columns.reward=state", "line 2, column state"),
        ("log.csv reward_min=0.5", "line 2, column reward: 0 is below reward_min=0.5"),
        ("noisy.csv known_rewards=true", "line 3, column reward: known_rewards=true, but 2 differs from 1"),
        ("taxi reward_min=0", "reward_min=0.0 does not apply"),
        ("log.csv start=[old]", "log.csv: start 'old' is not a state"),
        ("log.csv columns.next_state=episode", "no next state is also a state"),
        ("indices.csv model=jin structure=small.npz", "line 3, column next_state: 2 is not an index from 0 to 1"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(arguments, message, capsys):
    write_table(SHOP_CSV)
    Path("indices.csv").write_text("state,action,next_state\n0,0,1\n1,0,2\n")
    Path("noisy.csv").write_text("state,action,reward,next_state\ns,a,1,s\ns,a,2,s\n")
    np.savez("objects.npz", phi=np.array([{}]))
    np.savez("small.npz", rewards=[[0], [1]], initial=[1, 0], phi=np.ones((2, 1, 1)))
    assert main(["exact", *arguments.split()]) == 1
    assert re.fullmatch(f"cppo exact: .*{re.escape(message)}.*\n", capsys.readouterr().err)
    assert not Path("runs").exists()


def test_documented_table_has_its_value():
    manual = (Path(__file__).parents[2] / "docs" / "exact.md").read_text(encoding="utf-8")
    table = write_table(re.search(r"```csv\n(.*?)```", manual, re.DOTALL)[1])
    assert run_exact(table, "xi=0", "known_rewards=true", "gamma=0.9")[0]["upper"] == pytest.approx(4.5)


def test_environment_accepts_structure_file():
    np.savez("features.npz", phi=np.eye(68).reshape(17, 4, 68))
    result, _ = run_exact("frozenlake", "model=jin", "structure=features.npz", "n=1000000")
    assert result["class"] == "JinLinear" and result["truth_inside"] is None
    assert result["lower"] <= result["upper"] <= result["mle_value"]
    assert result["true_value"] > 0.9 * result["optimal_value"]


def write_flag_table(flag_columns, time_limit="1,1", termination="1,0"):
    """`stay` pays 1 and reaches a time limit on one row in three. `cash` pays 8 and terminates."""
    rows = ["s,stay,1,s,0,0", "s,stay,1,s,0,0", f"s,stay,1,s,{time_limit}", f"s,cash,8,s,{termination}"] * 100
    return write_table("\n".join([f"state,action,reward,next_state,{flag_columns}", *rows]))


@pytest.mark.parametrize(
    ("flag_columns", "time_limit", "settings"),
    [
        ("done,truncated", "1,1", []),
        ("Dones,Timeouts", "1,1", []),
        ("done,cap", "1,1", ["columns.truncated=cap"]),
        ("is_terminal,truncated", "0,1", []),
        ("game_over,truncated", "0,1", ["columns.terminated=game_over"]),
    ],
)
def test_time_limits_do_not_terminate(flag_columns, time_limit, settings):
    result, policy = run_exact(write_flag_table(flag_columns, time_limit), "xi=0", *settings)
    assert policy["s"]["stay"] == 1 and result["upper"] == pytest.approx(1 / (1 - 0.95))


def test_terminated_overrides_truncated():
    result, _ = run_exact(write_flag_table("terminated,truncated", "0,1", "1,1"), "xi=0", "gamma=0.5")
    assert result["upper"] == pytest.approx(8)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_ambiguous_flag_column_requires_a_setting(suffix, capsys):
    path = write_flag_table("game_over,other", "0,0")
    pl.read_csv(path).write_parquet("log.parquet")
    assert main(["exact", f"log{suffix}"]) == 1
    assert "columns.terminated=game_over" in capsys.readouterr().err
    assert run_exact(f"log{suffix}", "xi=0", "columns.terminated=none")[0]["upper"] == pytest.approx(8 / (1 - 0.95))


def test_structure_file_does_not_ignore_columns(capsys):
    np.savez("small.npz", rewards=[[0], [1]], initial=[1, 0], phi=np.eye(2)[:, None])
    arguments = [write_table("state,action,next_state,done\n0,0,1,1\n1,0,1,0\n"), "model=jin", "structure=small.npz"]
    assert main(["exact", *arguments]) == 1
    assert "columns.terminated=none" in capsys.readouterr().err
    assert main(["exact", *arguments, "columns.terminated=none", "columns.reward=done"]) == 1
    assert "columns.reward=done does not apply" in capsys.readouterr().err
    assert run_exact(*arguments, "columns.terminated=none")[0]["n"] == 2


def test_policy_csv_escapes_formulas():
    labels = ["=cmd", "@x", "+a1", "-2+3", "'=cmd", "-1", "-0.5", "'tis", "温度"]
    rows = [f"{label},{label},1,{label}" for label in labels]
    _, policy = run_exact(write_table("\n".join(["state,action,reward,next_state", *rows])), "tolerance=0.1")
    expected = {"'=cmd", "'@x", "'+a1", "'-2+3", "''=cmd", "-1", "-0.5", "'tis", "温度"}
    assert set(policy) == set(policy["-1"]) == expected


def write_bandit_table(*samples):
    rows = [f"s,{action},{reward},s" for action, reward, count in samples for _ in range(count)]
    return write_table("\n".join(["state,action,reward,next_state", *rows]))


@pytest.mark.parametrize("sample_count", [1, 2, 3])
@pytest.mark.parametrize("offset", [0, -1000])
def test_few_high_rewards_do_not_determine_policy(sample_count, offset):
    path = write_bandit_table(("safe", 1 + offset, 500), ("gamble", 10 + offset, sample_count))
    result, policy = run_exact(path)
    assert policy["s"]["safe"] == 1
    assert 19 < result["lower"] - 20 * offset < 20 and result["upper"] == pytest.approx(20 + 20 * offset)
    result, policy = run_exact(path, "method=mle", out="mle")
    assert policy["s"]["gamble"] == 1 and result["lower"] < 20 + 20 * offset
    assert result["mle_value"] == pytest.approx(200 + 20 * offset)


def test_many_high_rewards_determine_policy():
    result, policy = run_exact(write_bandit_table(("safe", 1, 500), ("gamble", 10, 200), ("gamble", 0, 200)))
    assert policy["s"]["gamble"] == 1 and 75 < result["lower"] < 95 and result["upper"] == pytest.approx(100)


def test_reward_min_and_known_rewards_set_the_bound():
    path = write_bandit_table(("safe", 1, 500))
    result, _ = run_exact(path, "reward_min=-99")
    exact_binomial_bound = 20 * (-99 + 100 * 0.05 ** (1 / 500))
    assert exact_binomial_bound - 10 < result["lower"] <= exact_binomial_bound
    assert run_exact(path, "known_rewards=true", out="known")[0]["lower"] == pytest.approx(20)


@pytest.mark.parametrize(
    ("arguments", "assumption"),
    [
        ("tabular tolerance=0.1", None),
        ("finite xi=calibrated", None),
        ("knr", None),
        ("jin", None),
        ("tabular xi=0.001", "xi=0.001"),
        ("cliffwalking", "calibrated"),
        ("factored xi=calibrated", "calibrated"),
        ("mixture", "asymptotic"),
        ("frozenlake model=jin structure=features.npz", "class contains"),
        ("log.csv xi=textbook", "reward is below 0"),
        ("log.csv xi=textbook known_rewards=true reward_min=-5", "every reachable state"),
    ],
)
def test_proven_is_reported_only_without_assumptions(arguments, assumption, capsys):
    write_table(SHOP_CSV)
    np.savez("features.npz", phi=np.eye(68).reshape(17, 4, 68))
    result, _ = run_exact(*arguments.split())
    output = capsys.readouterr().out
    assert ("proven" in output) == result["proven"] == (assumption is None)
    assert assumption is None or (assumption in output and assumption in " ".join(result["assumptions"]))


@pytest.mark.parametrize("seed", range(2))
def test_slippery_cliff_table_gives_near_optimal_policy(seed):
    environment, rng = ToyTextEnvironment("cliffwalking-slippery"), np.random.default_rng(seed)
    states, actions, _ = environment.build_example().sample(5000, rng)
    rows = ["state,action,reward,next_state,terminated"]
    for state, action in zip(environment.reachable_states[states], actions, strict=True):
        _, next_state, reward, terminated = environment.env.P[state][action][rng.integers(3)]
        rows.append(f"{state},{action},{reward},{next_state},{int(terminated)}")
    result, table = run_exact(write_table("\n".join(rows)), "start=[36]", "tolerance=0.01")
    policy = np.full(environment.mdp.rewards.shape, 0.25)
    policy[list(map(int, table))] = [list(row.values()) for row in table.values()]
    true_value = environment.mdp.evaluate_policy(environment.truth, policy).value
    assert result["lower"] <= -20 <= true_value  # -20 is the value of never falling


def test_single_high_reward_does_not_attract_policy_to_its_state():
    rows = ["a,stay,1,a"] * 500 + ["a,leave,0,b"] * 500 + ["b,return,100,a"]
    assert run_exact(write_table("\n".join(["state,action,reward,next_state", *rows])))[1]["a"]["stay"] == 1
