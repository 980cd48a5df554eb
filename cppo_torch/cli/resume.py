"""usage: cppo resume RUN [steps=N] [device=NAME] [reward=FILE.py:FUNCTION] [key=value ...]

Continue RUN from its newest checkpoint, with the settings that it started with. With steps=, extend it, even if it has
finished.
"""

from dataclasses import dataclass

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.cli.output import print_result
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.validation import define_setting


@dataclass
class ResumeCommand:
    run: str = define_setting(REQUIRED, "The run directory.")
    steps: int | None = define_setting(None, "A larger total number of policy updates.", gt=0)
    device: str | None = define_setting(None, "Another device: auto, cpu, cuda or cuda:N.")
    data: str | None = define_setting(None, "The data of a finished run, if it is no longer where the run read it.")
    reward: str | None = define_setting(None, "The reward function, if the run began with one.")
    termination_function: str | None = define_setting(None, "The termination function, if the run began with one.")


def main(argv: list[str]) -> None:
    config = parse_arguments(ResumeCommand, argv, __doc__, "run")
    from cppo_torch.training.run import resume

    keywords = vars(config)
    print_result(resume(keywords.pop("run"), **keywords))
