import h5py
import numpy as np
import pytest

from cppo_torch import make_env
from cppo_torch.tasks import antmaze, find_task

MAZES = ["umaze", "medium", "large"]


@pytest.fixture
def logged_rows(real_data):
    with h5py.File(real_data / "d4rl-10k" / "antmaze-umaze-v0.hdf5") as file:
        return {key: file[key][:].astype(float) for key in file}


def test_environment_replays_d4rl_in_the_open_and_at_walls(logged_rows):
    env, errors = make_env("antmaze-umaze"), {False: [], True: []}
    env.reset(seed=0)
    simulator = env.unwrapped
    rows = zip(*(logged_rows[key][::12] for key in ("observations", "actions", "next_observations")), strict=True)
    for observation, action, successor in rows:
        simulator.set_state(observation[:15], observation[15:])
        touches_wall = bool((simulator.model.geom_size[simulator.data.contact.geom.ravel(), 0] == 2).any())
        errors[touches_wall].append(np.abs(env.step(action)[0] - successor).max())
    assert len(errors[True]) > 20 and np.median(errors[False]) < 2e-4 and np.median(errors[True]) < 2e-4


def test_goals_cover_the_logged_goal(logged_rows):
    env, goals = make_env("antmaze-umaze"), []
    for seed in range(200):
        env.reset(seed=seed)
        goals.append(env.unwrapped.goal)
    logged_goal = logged_rows["next_observations"][logged_rows["rewards"] == 1, :2].mean(0)
    assert np.linalg.norm(goals - logged_goal, axis=1).min() < 0.2
    assert np.round([np.min(goals, 0), np.max(goals, 0)]).tolist() == [[0, 8], [1, 9]]


@pytest.mark.parametrize(("maze", "step_limit"), list(zip(MAZES, [700, 1000, 1000], strict=True)))
def test_only_the_goal_pays_and_terminates(maze, step_limit):
    env = make_env(f"antmaze-{maze}")
    start, _ = env.reset(seed=0)
    assert env.spec.max_episode_steps == step_limit and np.abs(start[:2]).max() <= 0.1
    outcomes = []
    for offset in (0.6, 0.4):
        env.unwrapped.set_state(np.r_[env.unwrapped.goal - [offset, 0], start[2:15]], np.zeros(14))
        outcomes.append(env.step(np.zeros(8))[1:3])
    assert outcomes == [(0, False), (1, True)] and find_task(f"antmaze-{maze}").score(0.5) == 50


@pytest.mark.parametrize("maze", ["medium", "large"])
def test_walls_match_gymnasium_robotics(maze):
    maps = pytest.importorskip("gymnasium_robotics.envs.maze.maps")
    is_wall = [[symbol == "#" for symbol in row] for row in antmaze.LAYOUTS[maze].split()]
    assert is_wall == getattr(maps, f"{maze.upper()}_MAZE")
