from cppo_torch.common.output_paths import choose_output_path


def test_counter_skips_existing_paths(tmp_path):
    for expected in ("débit1.png", "débit1-2.png", "débit1-3.png"):
        path = choose_output_path(tmp_path, "débit (1)", ".png")
        assert path == tmp_path / expected
        path.touch()


def test_name_cannot_leave_parent(tmp_path):
    assert choose_output_path(tmp_path, "../..") == tmp_path / "output"


def test_timestamped_paths_differ_before_creation(tmp_path):
    assert len({choose_output_path(tmp_path, "run", timestamp=True) for _ in range(5)}) > 1
