"""Default names for output files and directories."""

import re
import time
from itertools import count
from pathlib import Path
from uuid import uuid4

MAX_NAME_LENGTH = 100


def choose_output_path(parent: str | Path, name: str, suffix: str = "", *, timestamp: bool = False) -> Path:
    """Return an unused path in `parent`: `name` + `suffix`, then `name-2` + `suffix`, and so on.

    Characters of `name` that are unsafe in a file name are dropped. With `timestamp`, the name is prefixed with the
    current time and ends with a random token, so that concurrent processes get different paths.
    """
    name = re.sub(r"[^\w.-]+", "", name)[:MAX_NAME_LENGTH].strip(".") or "output"
    if timestamp:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{uuid4().hex[:4]}"
    candidates = (Path(parent, f"{name}{f'-{number}' if number > 1 else ''}{suffix}") for number in count(1))
    return next(path for path in candidates if not path.exists())
