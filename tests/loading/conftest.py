import pytest


@pytest.fixture(autouse=True)
def isolate_sources(monkeypatch, tmp_path):
    """No test here may reach D4RL's host, or see the user's own datasets."""
    monkeypatch.setenv("CPPO_D4RL_MIRROR", (tmp_path / "no-mirror").as_uri())
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path / "d4rl"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
