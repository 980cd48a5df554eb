from helpers import toy
from helpers.runs import assert_same_run, read_metrics_without_time, train

import cppo_torch as cppo


def test_cache_is_bit_identical_and_keyed_by_data_settings_and_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("CPPO_CACHE", str(tmp_path / "cache"))
    train(tmp_path / "fresh")
    train(tmp_path / "cached")
    assert_same_run(tmp_path / "fresh", tmp_path / "cached")
    assert not any("model/loss" in row for row in read_metrics_without_time(tmp_path / "cached"))
    [file] = tmp_path.glob("cache/*/*")
    file.write_bytes(b"damaged")
    train(tmp_path / "refitted")
    assert_same_run(tmp_path / "fresh", tmp_path / "refitted")
    others = {"seed": 1}, {"model": {"weight_decay": 0.0}}, {"data": toy.dataset(seed=1)}, {"algorithm": cppo.MLE()}
    for index, changes in enumerate(others):
        train(tmp_path / str(index), **changes)
    assert len(list(tmp_path.glob("cache/*/*"))) == 4
