import logging
import os
from pathlib import Path

import pytest
import torch

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MPLBACKEND="Agg")


@pytest.fixture(scope="session")
def real_data():
    """The directory of third-party data, which is not part of the repository."""
    directory = Path(os.environ.get("CPPO_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("third-party data is absent; CPPO_TEST_DATA names its directory")
    return directory


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CPPO_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["D4RL_DATASET_DIR"] = str(tmp_path_factory.mktemp("d4rl"))


@pytest.fixture(autouse=True)
def reset_torch():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def reset_logging():
    """Undo what a command does to the package's logger."""
    yield
    logger = logging.getLogger("cppo_torch")
    logger.handlers, logger.propagate, logger.level = [], True, logging.NOTSET


@pytest.fixture
def skip_training_curves(monkeypatch):
    """Drawing the curves takes longer than a tiny run's training."""
    monkeypatch.setattr("cppo_torch.training.run.plot_training_curves", lambda *_: None)
