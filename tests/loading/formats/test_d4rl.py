import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
from helpers.sources import record_arrays

from cppo_torch import InputError, load_dataset
from cppo_torch.loading import download
from cppo_torch.loading.formats import d4rl
from cppo_torch.tasks import find_task

NAME = "hopper-medium-replay-v2"


@pytest.fixture
def content(tmp_path):
    with h5py.File(tmp_path / "source.hdf5", "w") as file:
        file.update(record_arrays("hopper") | {"metadata/algorithm": "SAC", "infos/qpos": np.zeros((1000, 6))})
    return (tmp_path / "source.hdf5").read_bytes()


@pytest.fixture
def server(content, monkeypatch):
    """Answers each request with the next of `faults`, and with the file once there are none."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests.append(self.path)
            fault = host.faults.pop(0) if host.faults else None
            if isinstance(fault, int):
                return self.send_error(fault)
            self.send_response(200)
            if fault in (None, "truncated"):
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({None: content, "html": b"<html>Log in</html>"}.get(fault, content[:50_000]))

        def log_message(self, *args):
            pass

    monkeypatch.setattr(download, "RETRY_DELAYS", (0,) * 4)
    with HTTPServer(("127.0.0.1", 0), Handler) as host:
        host.requests, host.faults, host.url = [], [], f"http://127.0.0.1:{host.server_port}/files/"
        threading.Thread(target=host.serve_forever, args=(0.01,)).start()
        yield host
        host.shutdown()


def test_dataset_is_downloaded_once_and_selects_its_task(server, content, tmp_path):
    server.faults = [503, "truncated", "truncated without a length"]
    for _ in range(2):
        data = load_dataset(NAME, mirror=server.url)
        assert (len(data), data.name, data.spec.task, data.spec.termination) == (1000, NAME, "hopper", "failure")
    assert server.requests == ["/files/hopper_medium_replay-v2.hdf5"] * 4
    assert {file.name: file.read_bytes() for file in (tmp_path / "d4rl").iterdir()} == {server.requests[0][7:]: content}
    assert load_dataset(NAME, "none").spec.task is None


@pytest.mark.parametrize(("faults", "attempts"), [([403], 1), (["truncated"] * 4, 4), (["html"] * 4, 4)])
def test_failed_download_leaves_no_file_and_names_the_path(faults, attempts, server, tmp_path):
    server.faults = faults
    with pytest.raises(InputError, match=f"save it as {tmp_path}/d4rl/hopper_medium_replay-v2.hdf5"):
        load_dataset(NAME, mirror=server.url)
    assert len(server.requests) == attempts and not list((tmp_path / "d4rl").iterdir())


def test_download_obeys_the_size_limit(server, tmp_path):
    with pytest.raises(InputError, match="over the limit"):
        load_dataset(NAME, mirror=server.url, max_gigabytes=1e-6)
    assert not list((tmp_path / "d4rl").iterdir())


def test_truncated_cache_file_is_reported_and_preserved(content):
    path = d4rl.get_cache_path(NAME)
    path.parent.mkdir()
    path.write_bytes(content[:50_000])
    with pytest.raises(InputError, match=r"truncated.*Delete it"):
        load_dataset(NAME)
    assert path.stat().st_size == 50_000


def test_kitchen_flags_are_truncations():
    path, rng = d4rl.get_cache_path("kitchen-mixed-v0"), np.random.default_rng(0)
    path.parent.mkdir()
    with h5py.File(path, "w") as file:
        file.update(observations=rng.random((30, 60)), actions=rng.random((30, 9)), rewards=np.ones((30, 1)))
        file.update(terminals=np.arange(30.0)[:, None] % 10 // 9, infos=np.zeros(30))
    data = load_dataset("kitchen-mixed-v0")
    assert (len(data), data.terminals.sum(), data.truncations.sum()) == (27, 0, 3)
    assert not find_task(data.spec.task).has_env


def test_names_urls_and_scores_match_d4rl(monkeypatch):
    """`d4rl_datasets.csv` lists the URLs and reference scores of `d4rl` 1.1 (Apache-2.0). No URL is opened."""
    monkeypatch.delenv("CPPO_D4RL_MIRROR")
    expected = pl.read_csv(Path(__file__).with_name("d4rl_datasets.csv"))
    assert {name: d4rl.get_url(name) for name in d4rl.DATASETS} == dict(expected.select("name", "url").rows())
    for name, _, *references in expected.drop_nulls().rows():
        assert find_task(d4rl.DATASETS[name].task).references == tuple(references), name
