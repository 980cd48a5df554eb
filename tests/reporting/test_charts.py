import itertools
import json

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import cppo_torch as cppo
from cppo_torch.reporting.training_curves import PANELS, plot_training_curves


@pytest.fixture
def figures(monkeypatch):
    """The figures that are saved during the test, drawn with their final layout."""
    saved_figures = []

    def draw_figure(figure, *arguments, **keywords):
        FigureCanvasAgg(figure).draw()
        saved_figures.append(figure)

    monkeypatch.setattr(Figure, "savefig", draw_figure)
    return saved_figures


def find_axes(figures, xlabel):
    return next(axes for figure in figures for axes in figure.axes if axes.get_xlabel() == xlabel)


def assert_legible(figure):
    """Assert that no text is clipped, that tick labels are apart, and that panels and the legend do not overlap."""
    boxes = [artist.get_tightbbox() for artist in (*figure.axes, *figure.legends)]
    titles = [axes.title.get_window_extent() for axes in figure.axes if axes.get_title()]
    for box in (*boxes, *titles):
        assert figure.bbox.padded(1).contains(box.x0, box.y0) and figure.bbox.padded(1).contains(box.x1, box.y1)
    for group in (boxes, titles):
        assert not any(first.overlaps(second) for first, second in itertools.combinations(group, 2))
    for axes in figure.axes:
        assert not any("$" in label.get_text() for label in axes.get_yticklabels(which="both"))
        low, high = axes.get_xlim()
        labels = [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]
        extents = [label.get_window_extent().padded(2) for label in labels]
        assert axes.bbox.width > 150 and not any(a.overlaps(b) for a, b in itertools.pairwise(extents))


def test_learning_curve_shows_mean_and_std_over_seeds(tmp_path, write_run, figures):
    write_run("a", "cppo", 0, 40.0, curve={50: 10, 100: 20, 200: 40})
    write_run("a", "cppo", 1, 80.0, curve={50: 20, 200: 80})
    cppo.report(tmp_path)
    axes = find_axes(figures, "policy updates")
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[50, 15], [100, 30], [200, 60]])
    vertices = axes.collections[0].get_paths()[0].vertices
    std = np.std([40, 80], ddof=1)
    np.testing.assert_allclose(np.unique(vertices[vertices[:, 0] == 200, 1]), [60 - std, 60 + std])


def test_wall_time_includes_cached_model_fit(tmp_path, write_run, figures):
    write_run("a", "cppo", 0, 40.0, model_rows=[{"model/step": 9, "seconds": 25, "model/loss": 1}])
    write_run("a", "mle", 0, 40.0, model_rows=[{"model/step": 9, "seconds": 1}])
    write_run("a", "bc", 0, 40.0)
    cppo.report(tmp_path)
    assert [line.get_xdata()[-1] for line in find_axes(figures, "seconds").lines] == [60, 60, 84]


@pytest.mark.parametrize(("dataset_count", "method_count"), [(1, 30), (4, 3)])
def test_report_charts_are_legible(tmp_path, write_run, figures, dataset_count, method_count):
    for dataset, method in itertools.product(range(dataset_count), range(method_count)):
        options = dict.fromkeys(("first_setting", "second_setting", "third_setting", "fourth"), method / 7)
        curve = {update: method for update in range(50_000, 3_000_001, 295_000)}
        write_run(
            f"a-long-name-of-a-dataset-from-a-plant-historian-{dataset}" * 2,
            "cppo",
            0,
            9.0,
            options=options,
            curve=curve,
        )
    cppo.report(tmp_path)
    assert len(figures) == 3
    for figure in figures:
        assert_legible(figure)


def test_training_curves_are_legible(tmp_path, figures):
    keys = [key for panel in PANELS for key in panel.keys]
    rows = [{"policy/update": step, "model/step": step} | dict.fromkeys(keys, step) for step in range(250, 20001, 250)]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    plot_training_curves(tmp_path / "metrics.jsonl", tmp_path / "curves.png", "run")
    assert_legible(*figures)
