"""Read JSON objects from a file that has one per line, or one array of them."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from cppo_torch.errors import InputError


def read_json_records(name: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with the line on which its JSON text starts. Messages call the file `name`."""
    with path.open(encoding="utf-8-sig") as file:
        line_number = 0
        try:
            for line_number, line in enumerate(file, 1):
                if line.strip():
                    is_whole_file = line.lstrip().startswith("[") or line.strip() == "{"
                    value = json.loads("".join(chain([line], file)) if is_whole_file else line)
                    for record in value if isinstance(value, list) else [value]:
                        if not isinstance(record, dict):
                            raise InputError(f"{name}, line {line_number}: {record!r:.60} is not a JSON object")
                        yield line_number, record
        except json.JSONDecodeError as error:
            location = f"line {line_number + error.doc[: error.pos].rstrip().count('\n')}"
            raise InputError(f"{name}, {location}: the text is not JSON ({error.msg})") from None
        except UnicodeDecodeError:
            raise InputError(f"{name}: the file is not UTF-8 text; set encoding=") from None
