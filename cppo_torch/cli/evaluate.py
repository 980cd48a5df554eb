"""usage: cppo evaluate POLICY [task=NAME] [episodes=N] [seed=N] [out=DIR] [json=true]
       cppo evaluate POLICY data=NAME|PATH [key=value ...]

Without data=, run POLICY in its environment. With data=, also evaluate it offline on that dataset.
"""

import json
from dataclasses import dataclass, field

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.cli.output import print_result
from cppo_torch.common.output_paths import choose_output_path
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.validation import define_setting
from cppo_torch.errors import InputError


@dataclass
class EvaluateCommand(DatasetConfig):
    run: str = define_setting(
        REQUIRED,
        "POLICY: a run directory, a checkpoint, an .onnx file, a DOPE policy's .npz file, or a function of a batch of "
        "observations, given as file.py:function or module:function.",
    )
    episodes: int = define_setting(10, "Episodes in the environment; with data=, 0 runs none.", ge=0)
    seed: int = define_setting(0, "Random seed of the episodes.", ge=0)
    out: str | None = define_setting(
        None,
        "Directory for the result, the page, the plots and the video. "
        "Null is a new directory in evaluations/ with data=, and writes nothing without it.",
    )
    video: bool = define_setting(True, "Record the first episode in the output directory.")
    json: bool = define_setting(False, "Print the result as JSON.")
    judge: OfflineEvaluationConfig = field(default_factory=OfflineEvaluationConfig)


def main(argv: list[str]) -> None:
    config = parse_arguments(EvaluateCommand, argv, __doc__, "run")
    if config.data is None and config.judge != OfflineEvaluationConfig():
        raise InputError("judge.* configures offline evaluation, which needs data=")
    from cppo_torch.evaluation.evaluate import evaluate
    from cppo_torch.loading.pipeline import load_from_config
    from cppo_torch.loading.stored_options import default_to_run_options

    if config.data is None:
        data, task, out = None, config.task, config.out
    else:
        default_to_run_options(config, config.run)
        data, task = load_from_config(config), None
        out = config.out or str(choose_output_path("evaluations", "evaluation", timestamp=True))
    judge = {  # only the settings that were given, since a run supplies defaults for others
        key: value
        for key, value in vars(config.judge).items()
        if value != getattr(OfflineEvaluationConfig(), key) or any(item.startswith(f"judge.{key}=") for item in argv)
    }
    result = evaluate(
        config.run, config.episodes, config.seed, task, data=data, out=out, video=config.video, judge=judge
    )
    if config.json:
        print(json.dumps(result))
    else:
        print_result(result)
