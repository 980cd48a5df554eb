"""D4RL's datasets by name: their tasks, their URLs, and D4RL's cache directory."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from cppo_torch.config.dataset import DatasetConfig

HOST = "http://rail.eecs.berkeley.edu/datasets/offline_rl"


class DatasetEntry(NamedTuple):
    task: str
    url_path: str  # relative to HOST

    @property
    def file_name(self) -> str:
        return self.url_path.rpartition("/")[2]


Entries = Iterator[tuple[str, str, str]]  # name, task, and URL path without its extension


def _list_locomotion_datasets() -> Entries:
    qualities = ("random", "medium", "expert", "medium-replay", "medium-expert", "full-replay")
    for task, quality in product(("hopper", "walker2d", "halfcheetah", "ant"), qualities):
        stem = f"{task}_{quality.replace('-', '_')}"
        for version in ("v1", "v2"):
            yield f"{task}-{quality}-{version}", task, f"gym_mujoco_{version}/{stem}-{version}"
        if quality == "medium-replay":
            stem = f"{task.removesuffix('2d')}_mixed"
        if quality != "full-replay":
            yield f"{task}-{quality}-v0", task, f"gym_mujoco/{stem}"
    yield "ant-random-expert-v0", "ant", "gym_mujoco/ant_random_expert"


def _list_maze2d_datasets() -> Entries:
    for suffix, reward in (("", "sparse"), ("-dense", "dense")):
        yield f"maze2d-open{suffix}-v0", f"maze2d-open{suffix}", f"maze2d/maze2d-open-{reward}"
        for maze, split in product(("umaze", "medium", "large"), ("", "eval-")):
            yield (
                f"maze2d-{split}{maze}{suffix}-v1",
                f"maze2d-{maze}{suffix}",
                f"maze2d/maze2d-{split}{maze}-{reward}-v1",
            )


def _list_antmaze_datasets() -> Entries:
    for maze, layout in {"umaze": "u-maze", "medium": "big-maze", "large": "hardest-maze"}.items():
        for kind in ("" if maze == "umaze" else "-play", "-diverse"):
            stem = f"Ant_maze_{layout}_noisy_multistart_{bool(kind)}_multigoal_{kind == '-diverse'}_sparse"
            yield f"antmaze-{maze}{kind}-v0", f"antmaze-{maze}", f"ant_maze_new/{stem}"
            yield f"antmaze-{maze}{kind}-v2", f"antmaze-{maze}", f"ant_maze_v2/{stem}_fixed"


def _list_adroit_datasets() -> Entries:
    v0_names = {"human": "v0_demos_clipped", "cloned": "demos-v0-bc-combined", "expert": "v0_expert_clipped"}
    for task, (quality, v0_name) in product(("pen", "door", "hammer", "relocate"), v0_names.items()):
        yield f"{task}-{quality}-v0", task, f"hand_dapg/{task}-{v0_name}"
        yield f"{task}-{quality}-v1", task, f"hand_dapg_v1/{task}-{quality}-v1"


def _list_kitchen_datasets() -> Entries:
    yield "kitchen-complete-v0", "kitchen", "kitchen/mini_kitchen_microwave_kettle_light_slider-v0"
    yield "kitchen-partial-v0", "kitchen", "kitchen/kitchen_microwave_kettle_light_slider-v0"
    yield "kitchen-mixed-v0", "kitchen", "kitchen/kitchen_microwave_kettle_bottomburner_light-v0"


DATASETS = {
    name: DatasetEntry(task, f"{stem}.hdf5")
    for list_family in (
        _list_locomotion_datasets,
        _list_maze2d_datasets,
        _list_antmaze_datasets,
        _list_adroit_datasets,
        _list_kitchen_datasets,
    )
    for name, task, stem in list_family()
}


def get_cache_path(name: str) -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR") or "~/.d4rl/datasets").expanduser() / DATASETS[name].file_name


def get_url(name: str, mirror: str | None = None) -> str:
    """Return the URL of the dataset `name`. A mirror holds every file in one directory."""
    mirror = mirror or os.environ.get("CPPO_D4RL_MIRROR")
    return f"{mirror.rstrip('/')}/{DATASETS[name].file_name}" if mirror else f"{HOST}/{DATASETS[name].url_path}"


def fetch_dataset(name: str, config: DatasetConfig) -> Path:
    """Return the path of the dataset's file, after downloading it if the cache lacks it."""
    path = get_cache_path(name)
    if not path.is_file():
        from cppo_torch.loading.download import download_hdf5

        download_hdf5(get_url(name, config.mirror), path, config.max_gigabytes)
    return path
