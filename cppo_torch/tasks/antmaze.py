"""D4RL's AntMaze (Fu et al., 2020): Gymnasium's ant with weaker motors and a longer step, between walls."""

from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco.mujoco_env import MujocoEnv
from gymnasium.spaces import Box

# Rows are in the order of increasing y, and columns of increasing x. `#` is a wall, `S` the start and `G` the goal.
LAYOUTS = {
    "umaze": "##### #S..# ###.# #G..# #####",
    "medium": "######## #S.##..# #..#...# ##...### #..#...# #.#..#.# #...#.G# ########",
    "large": "############ #S...#.....# #.##.#.#.#.# #......#...# #.####.###.# #..#.#.....# ##.#.#.#.### "
    "#..#...#.G.# ############",
}
CELL_SIZE, WALL_HEIGHT, GOAL_RADIUS = 4.0, 2.0, 0.5  # meters
TIMESTEP, FRAME_SKIP, MAX_TORQUE = 0.02, 5, 30.0
CONTACT_IMPEDANCE = (0.8, 0.8, 0.01)  # the first three values of `solimp`


def find_cell_centers(layout: str, symbol: str) -> np.ndarray:
    """Return the (x, y) of each cell that holds `symbol`, relative to the start, as [cells, 2]."""
    cells = np.array([list(row) for row in LAYOUTS[layout].split()]).T
    return CELL_SIZE * (np.argwhere(cells == symbol) - np.argwhere(cells == "S"))


class AntMazeEnv(MujocoEnv):
    """An observation is `qpos` and `qvel`. The reward is 1, and the episode terminates, near a goal that it omits."""

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, layout: str = "umaze", **kwargs: Any) -> None:
        self.layout = layout
        self.goal_cell = self.goal = find_cell_centers(layout, "G")[0]
        super().__init__("ant.xml", FRAME_SKIP, Box(-np.inf, np.inf, (29,), np.float64), **kwargs)

    def _initialize_simulation(self) -> tuple[Any, Any]:
        spec = mujoco.MjSpec.from_file(self.fullpath)
        spec.option.timestep = TIMESTEP
        spec.visual.global_.offwidth, spec.visual.global_.offheight = self.width, self.height
        for x, y in find_cell_centers(self.layout, "#"):
            spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX,
                pos=[x, y, WALL_HEIGHT / 2],
                size=[CELL_SIZE / 2, CELL_SIZE / 2, WALL_HEIGHT / 2],
                conaffinity=1,
            )
        model = spec.compile()
        model.geom_solimp[:, :3] = CONTACT_IMPEDANCE
        model.actuator_gear[:, 0] = MAX_TORQUE
        return model, mujoco.MjData(model)

    def reset_model(self) -> np.ndarray:
        """Draw the goal anew, as D4RL's v2 environments do: its cell's center plus two uniform offsets."""
        random = self.np_random
        self.goal = self.goal_cell + random.uniform(0, CELL_SIZE / 4, 2) + random.uniform(0, CELL_SIZE / 8, 2)
        self.set_state(self.init_qpos + random.uniform(-0.1, 0.1, self.model.nq), random.normal(0, 0.1, self.model.nv))
        return self.state_vector()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        self.do_simulation(action, self.frame_skip)
        is_at_goal = bool(np.linalg.norm(self.data.qpos[:2] - self.goal) <= GOAL_RADIUS)
        if self.render_mode == "human":
            self.render()
        return self.state_vector(), float(is_at_goal), is_at_goal, False, {}
