import numpy as np
import pytest

from cppo_torch.data import chunks


@pytest.mark.parametrize("seed", range(8))
def test_chunked_operations_equal_numpy(seed, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)
    rng = np.random.default_rng(seed)
    values = rng.integers(-50, 50, (rng.integers(1, 5000), rng.integers(1, 9))).astype(float)
    mask, other = rng.random(len(values)) < 0.7, values + (rng.random(values.shape) < 0.1)
    assert np.array_equal(chunks.compute_column_range(values), [values.min(axis=0), values.max(axis=0)])
    assert np.array_equal(chunks.compare_rows(values, other), (values == other).all(axis=1))
    assert np.array_equal(chunks.take_rows(values, np.flatnonzero(mask)), values[mask])
    assert np.array_equal(chunks.compact_rows(values.copy(), mask, in_place=True), values[mask])
