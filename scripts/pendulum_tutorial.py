"""From a physical pendulum's logs to a policy that swings it up. `docs/benchmarks/pendulum.md` explains each step.

python scripts/pendulum_tutorial.py LOGS runs/swing
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from pendulum_logs import PERIOD, prepare, reward, tilt_from_upright
from pendulum_physics import fit_pendulum

import cppo_torch as cppo

COLUMNS = {"observations": ["position", "velocity"], "actions": ["torque"], "time": "time", "episode": "episode"}
SETTINGS = {
    "model": {"hidden_size": 32, "num_layers": 2, "steps": 1800},
    "rollout": {"mean_episode_length": 15},
    "sac": {
        "hidden_size": 64,
        "gamma": 0.95,
        "n_step": 3,
        "actor_lr": 1e-3,
        "critic_lr": 2e-3,
        "init_temperature": 0.003,
    },
}
STARTS = np.linspace(-0.1, 0.1, 20)  # radians from hanging
SECONDS, HOLD_SECONDS = 20, 5
MAX_TILT = 0.2  # radians


def train_policy(logs: Path, out: Path, steps: int, seed: int) -> None:
    data = cppo.load_dataset(prepare(logs), columns=COLUMNS, reward=reward, angles=["position"], period=PERIOD)
    cppo.train(cppo.CPPO(xi=3e-3), data, out=out, steps=steps, seed=seed, **SETTINGS)


def compute_settling_time(trajectory: np.ndarray) -> np.ndarray:
    """Return when each start becomes upright for good, or infinity if later than `HOLD_SECONDS` before the end."""
    is_tilted = np.abs(tilt_from_upright(trajectory[..., 0])) > MAX_TILT
    seconds = (len(is_tilted) - is_tilted[::-1].argmax(axis=0)) * PERIOD
    return np.where(seconds <= SECONDS - HOLD_SECONDS, seconds, np.inf)


def plot_trajectories(trajectory: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    angle, torque = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    time = np.arange(len(trajectory)) * PERIOD
    for upright in (-np.pi, np.pi):
        angle.axhline(upright, color="0.6", linestyle="--", linewidth=0.8)
    angle.plot(time, trajectory[..., 0], color="#2a6fb0", linewidth=0.7, alpha=0.6)
    torque.plot(time, trajectory[..., 1], color="#c8641b", linewidth=0.7, alpha=0.4)
    angle.set(
        ylabel="angle, rad", title=f"{trajectory.shape[1]} starts on the fitted pendulum; dashed lines are upright"
    )
    torque.set(ylabel="torque, N m", xlabel="time, s", xlim=(0, SECONDS))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path, help="the directory of CSV files")
    parser.add_argument("run", type=Path, help="the run's directory; one that is already trained is only evaluated")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not (options.run / "result.json").exists():
        train_policy(options.logs, options.run, options.steps, options.seed)
    pendulum, error = fit_pendulum(options.logs)
    print(*(f"{name} {value:.3f}," for name, value in pendulum._asdict().items()), f"median error {error:.3f} rad")
    trajectory = pendulum.simulate_policy(cppo.load_policy(options.run), STARTS, SECONDS)
    reached = (np.abs(tilt_from_upright(trajectory[..., 0])) < MAX_TILT).any(axis=0)
    seconds = compute_settling_time(trajectory)
    print(
        f"reached the top from {reached.sum()} of {len(STARTS)} starts, and held it from {np.isfinite(seconds).sum()}"
    )
    print(f"median time to settle {np.median(seconds):.1f} s")
    plot_trajectories(trajectory, options.run / "swing.png")


if __name__ == "__main__":
    main()
