"""Scores that others published for the full D4RL v2 datasets."""

SOURCE = "OfflineRL-Kit's README (github.com/yihaosun1124/OfflineRL-Kit): means of 4 seeds, tuned for each dataset"
METHODS = ("MOPO", "COMBO", "RAMBO", "MOBILE", "MOReL")
MIN_ROW_COUNT = 100_000  # every full dataset has more, so a slice that carries its name is not mistaken for it
SCORES = {
    "halfcheetah-medium-v2": (72.4, 71.9, 78.7, 75.8, 71.4),
    "hopper-medium-v2": (62.8, 84.7, 82.1, 103.6, 102.9),
    "walker2d-medium-v2": (84.1, 83.9, 86.1, 88.3, 82.8),
    "halfcheetah-medium-replay-v2": (72.1, 66.5, 68.5, 71.9, 65.7),
    "hopper-medium-replay-v2": (92.7, 90.1, 93.4, 105.1, 102.0),
    "walker2d-medium-replay-v2": (85.9, 89.4, 73.7, 90.5, 87.4),
    "halfcheetah-medium-expert-v2": (83.6, 98.2, 98.8, 100.9, 102.8),
    "hopper-medium-expert-v2": (74.6, 108.8, 85.0, 112.5, 107.7),
    "walker2d-medium-expert-v2": (108.2, 110.0, 78.4, 114.5, 109.9),
}


def get_published_scores(source: str, row_count: int | None) -> tuple[float, ...] | None:
    """Return the scores of `METHODS` if `source` is the D4RL name of a full dataset."""
    return SCORES.get(source) if (row_count or 0) >= MIN_ROW_COUNT else None
