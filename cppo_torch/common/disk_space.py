"""Reserve disk space for a file whose content takes long to compute."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def reserve_disk_space(path: Path, byte_count: int) -> Iterator[None]:
    """Hold `byte_count` bytes on the file system of `path` during the block, or raise an `OSError` before it."""
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    with tempfile.TemporaryFile(dir=directory) as file:
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, byte_count)
            else:
                file.truncate(byte_count)
        except OSError as error:
            raise OSError(f"{path} needs {byte_count / 1e6:,.2f} MB: {error.strerror}") from None
        yield
