"""The `cppo` command. Each subcommand is a module of this package with a `main(argv)`, imported only when it runs."""

import os
import sys
from importlib import import_module

from cppo_torch.cli.help import COMMANDS, COMPLETION_FLAGS, HELP_FLAGS, HelpRequest, format_usage
from cppo_torch.cli.output import configure_logging
from cppo_torch.errors import CPPOError


def main(argv: list[str] | None = None) -> int:
    """Run the command line `argv`, and return the exit status."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        return run_command(command, arguments)
    except BrokenPipeError:  # the reader, such as `head`, closed standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (CPPOError, OSError) as error:
        print(f"cppo {command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"cppo {command}: {str(interrupt) or 'interrupted'}", file=sys.stderr)
        return 130


def run_command(command: str, arguments: list[str]) -> int:
    if command in HELP_FLAGS:
        print(format_usage())
    elif command == "--version":
        from importlib.metadata import version

        print(f"cppo {version('cppo-torch')}")
    elif flags := COMPLETION_FLAGS & {command, *arguments}:
        from cppo_torch.cli import completion

        argv = [command, *arguments]
        completion.main(argv[argv.index(min(flags)) + 1 :])
    elif command in COMMANDS:
        configure_logging()
        try:
            import_module(f"{__name__}.{command}").main(arguments)
        except HelpRequest as request:
            print(request.format_help())
    else:
        print(f"cppo: unknown command {command!r}\n\n{format_usage()}", file=sys.stderr)
        return 2
    return 0
