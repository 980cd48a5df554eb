"""usage: cppo export RUN FILE [stateful=true]

Write the policy of RUN as an ONNX model or a torch program.
"""

from dataclasses import dataclass

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.validation import define_setting


@dataclass
class ExportCommand:
    run: str = define_setting(REQUIRED, "A run directory or a checkpoint.")
    file: str = define_setting(REQUIRED, "The output file, which ends in .onnx or .pt2 and must not exist.")
    stateful: bool = define_setting(
        False, "Take one observation and a state with the history, and return the next state."
    )


def main(argv: list[str]) -> None:
    config = parse_arguments(ExportCommand, argv, __doc__, "run", "file")
    from cppo_torch.policies.export import export

    export(config.run, config.file, stateful=config.stateful)
    print(f"wrote {config.file}")
