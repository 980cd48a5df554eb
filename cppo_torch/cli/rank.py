"""usage: cppo rank POLICY [POLICY ...] data=NAME|PATH [checkpoints=true] [json=true] [key=value ...]

Rank policies by their pessimistic value under one model and one radius. No environment is used, and nothing is written.
"""

import json
from dataclasses import dataclass, field

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.cli.output import print_ranking
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.validation import define_setting


@dataclass
class RankCommand(DatasetConfig):
    policies: list[str] = define_setting(REQUIRED, "Each is a POLICY of `cppo evaluate`, or a directory of runs.")
    checkpoints: bool = define_setting(False, "Also rank the other checkpoints of each run.")
    json: bool = define_setting(False, "Print the results as JSON.")
    judge: OfflineEvaluationConfig = field(default_factory=OfflineEvaluationConfig)


def main(argv: list[str]) -> None:
    config = parse_arguments(RankCommand, argv, __doc__, "policies")
    from cppo_torch.evaluation.rank import rank
    from cppo_torch.loading.pipeline import load_from_config

    results = rank(config.policies, load_from_config(config), config.checkpoints, config.judge)
    if config.json:
        print(json.dumps(results))
    else:
        print_ranking(results)
