"""NPZ archives, whose arrays are read lazily and never unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from cppo_torch.errors import InputError


@dataclass
class NpzMember:
    """An array of an NPZ archive, whose shape and dtype are known before it is read."""

    archive: zipfile.ZipFile
    name: str
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.dtype.hasobject:
            raise zipfile.BadZipFile(f"{self.name} holds pickled objects, which are never loaded; save plain arrays")
        with _open_member(self.archive, self.name) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def __getitem__(self, rows: slice) -> np.ndarray:
        """Return `array[rows]`, reading no further than `rows.stop`."""
        if self.is_fortran_order or self.dtype.hasobject:
            return np.asarray(self)[rows]
        shape = (min(rows.stop, self.shape[0]), *self.shape[1:])
        with _open_member(self.archive, self.name) as stream:
            _read_header(stream)
            return (
                np.frombuffer(stream.read(math.prod(shape) * self.dtype.itemsize), self.dtype)
                .reshape(shape)[rows]
                .copy()
            )


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, NpzMember]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with _open_member(archive, name) as stream:
                        members[name.removesuffix(".npy")] = NpzMember(archive, name, *_read_header(stream))
            yield members
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: cannot be read as NPZ; it may be truncated or corrupt ({error})") from None


@contextmanager
def _open_member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    with archive.open(name) as stream:
        try:
            yield stream
        except ValueError as error:
            raise zipfile.BadZipFile(f"{name}: {error}") from None


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(stream)
