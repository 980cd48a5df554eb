"""The SAC policies of the DOPE benchmark (Fu et al., 2021), stored as plain arrays in an NPZ file."""

from pathlib import Path

import numpy as np

from cppo_torch.data.dataset import Spec, make_column_names
from cppo_torch.errors import InputError
from cppo_torch.loading.formats.npz import open_npz

LAYERS = ("fc0", "fc1", "last_fc", "last_fc_log_std")
MAX_LOG_STD = 40  # far from the data, the exponential would overflow


class DopePolicy:
    """Two ReLU layers and a tanh-squashed Gaussian, from which each call samples."""

    def __init__(self, path: Path, rng: np.random.Generator) -> None:
        with open_npz(path) as arrays:
            keys = [f"{layer}/{part}" for layer in LAYERS for part in ("weight", "bias")]
            if missing := [key for key in keys if key not in arrays]:
                raise InputError(f"{path} is not a DOPE policy: it has no array {missing[0]!r}")
            self._arrays = {key: np.ascontiguousarray(np.asarray(arrays[key]).T, np.float32) for key in keys}
        self._rng = rng
        observation_size, action_size = len(self._arrays["fc0/weight"]), len(self._arrays["last_fc/bias"])
        names = make_column_names("observations", observation_size), make_column_names("actions", action_size)
        self.spec = Spec(*names, (-1.0,) * action_size, (1.0,) * action_size)

    def _apply_layer(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self._arrays[f"{name}/weight"] + self._arrays[f"{name}/bias"]

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        hidden = np.maximum(self._apply_layer("fc0", observations.astype(np.float32)), 0)
        hidden = np.maximum(self._apply_layer("fc1", hidden), 0)
        mean, log_std = self._apply_layer("last_fc", hidden), self._apply_layer("last_fc_log_std", hidden)
        return np.tanh(mean + np.exp(np.minimum(log_std, MAX_LOG_STD)) * self._rng.standard_normal(mean.shape))
