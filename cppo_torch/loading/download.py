"""Download an HDF5 file atomically, so that a partial file or an error page never has the final name."""

import time
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import h5py
from tqdm.auto import tqdm

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError

RETRY_DELAYS = (0.0, 0.5, 2.0, 5.0)  # seconds before each attempt
TIMEOUT = 15.0  # seconds without data that end an attempt


def download_hdf5(url: str, path: Path, max_gigabytes: float) -> None:
    if not url.startswith(("http://", "https://", "file://")):
        raise InputError(f"mirror={url.rpartition('/')[0]} must start with https://, http:// or file://")
    for delay in RETRY_DELAYS:
        time.sleep(delay)
        try:
            with write_atomically(path) as temporary_path:
                _transfer_file(url, temporary_path, path.name, max_gigabytes)
            return
        except (OSError, HTTPException) as error:
            reason = str(error)
            if isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429):
                break
    raise InputError(
        f"could not download {url} ({reason}). Get the file another way and save it as {path}, "
        "or set mirror= to a URL that holds it"
    )


def _transfer_file(url: str, path: Path, label: str, max_gigabytes: float) -> None:
    with urlopen(url, timeout=TIMEOUT) as response, path.open("wb") as file:
        content_length = response.headers.get("Content-Length", "")
        total_bytes = int(content_length) if content_length.isdigit() else None
        with tqdm(total=total_bytes, desc=label, unit="B", unit_scale=True, delay=0.5) as progress:
            while chunk := response.read(1 << 18):
                check_size(url, max(total_bytes or 0, file.tell()), max_gigabytes)
                progress.update(file.write(chunk))
        if total_bytes is not None and file.tell() != total_bytes:
            raise OSError(f"the connection closed after {file.tell():,} of {total_bytes:,} bytes")
    h5py.File(path, "r").close()  # raises OSError unless it is HDF5 and has the length that its header declares
