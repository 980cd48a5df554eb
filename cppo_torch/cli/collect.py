"""usage: cppo collect TASK out=FILE.hdf5 [key=value ...]

Record transitions in an environment, and write them in D4RL's layout.

  cppo collect hopper rows=1000000 policy=runs/hopper noise=0.1 out=hopper.hdf5
"""

from dataclasses import asdict, dataclass
from pathlib import Path

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.common.atomic_write import require_new_path
from cppo_torch.common.disk_space import reserve_disk_space
from cppo_torch.config.collection import CollectionConfig
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.validation import define_setting
from cppo_torch.errors import InputError

HDF5_OVERHEAD_BYTES = 2**16


@dataclass
class CollectCommand(CollectionConfig):
    task: str = define_setting(REQUIRED, "A task name or a Gymnasium id.")
    out: str = define_setting(REQUIRED, "The output file, which ends in .hdf5 or .h5 and must not exist.")
    policy: str = define_setting("random", "random for uniform actions, or any POLICY of `cppo evaluate`.")


def main(argv: list[str]) -> None:
    keywords = asdict(parse_arguments(CollectCommand, argv, __doc__, "task"))
    from cppo_torch.loading.formats.writer import write_collected
    from cppo_torch.reporting.dataset_summary import format_overview
    from cppo_torch.simulation.collection import collect, estimate_byte_count

    path = Path(keywords.pop("out")).expanduser()
    if path.suffix.lower() not in (".hdf5", ".h5"):
        raise InputError(f"out={path} must end in .hdf5 or .h5")
    require_new_path(path)
    if keywords["policy"] == "random":
        keywords["policy"] = None
    byte_count = estimate_byte_count(keywords["task"], keywords["rows"], keywords["max_gigabytes"])
    with reserve_disk_space(path, byte_count + HDF5_OVERHEAD_BYTES):  # HDF5 can crash the process on a full disk
        data = collect(**keywords, progress=True)
    write_collected(data, path)
    print(f"{format_overview(data)}\nwrote {path}")
