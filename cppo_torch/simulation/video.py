"""Record a policy's first episode as an animated GIF."""

import logging
import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.data.dataset import Spec
from cppo_torch.policies.loader import PolicyAdapter
from cppo_torch.simulation.episodes import generate_episode_seeds, run_episodes

MAX_FRAME_RATE = 20  # frames per second
MAX_FRAME_COUNT = 200
logger = logging.getLogger(__name__)


class FrameRecorder:
    """Subsamples an environment's frames to at most `MAX_FRAME_RATE`, so that they play in real time."""

    def __init__(self) -> None:
        self.frames: list[Image.Image] = []
        self.step_count, self.frame_milliseconds = 0, 0.0

    def __call__(self, env: Any) -> None:
        frame_rate = env.metadata.get("render_fps") or MAX_FRAME_RATE
        stride = math.ceil(frame_rate / MAX_FRAME_RATE)
        if self.step_count == 0 and hasattr(env.unwrapped, "mujoco_renderer"):
            configure_mujoco_renderer(env.unwrapped)
        if self.step_count % stride == 0 and len(self.frames) < MAX_FRAME_COUNT:
            self.frames.append(Image.fromarray(env.render()).quantize(method=Image.Quantize.FASTOCTREE))
        self.step_count, self.frame_milliseconds = self.step_count + 1, 1000 * stride / frame_rate


def configure_mujoco_renderer(env: Any) -> None:
    """Select the tracking camera, and disable shadows and multisampling, which are slow without a GPU."""
    cameras = [env.model.camera(index).name for index in range(env.model.ncam)]
    if "track" in cameras and env.mujoco_renderer.camera_id == -1:
        env.mujoco_renderer.camera_id = cameras.index("track")
    env.model.vis.quality.shadowsize = env.model.vis.quality.offsamples = 0


def record_video(policy: PolicyAdapter, spec: Spec, task: str, seed: int, path: Path) -> None:
    """Write the video, or log why there is none."""
    if sys.platform == "linux" and "DISPLAY" not in os.environ:
        os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo's default backend needs a display
    recorder = FrameRecorder()
    try:
        run_episodes(partial(policy.get_actions, spec=spec), spec, task, generate_episode_seeds(seed, 1), recorder)
    except Exception as error:  # a renderer may raise any exception when a library is missing
        logger.warning("There is no video, since %s does not render here: %s", task, error)
        return
    first_frame, *other_frames = recorder.frames
    with write_atomically(path) as temporary_path:
        first_frame.save(
            temporary_path,
            "GIF",
            save_all=True,
            append_images=other_frames,
            duration=recorder.frame_milliseconds,
            loop=0,
        )
