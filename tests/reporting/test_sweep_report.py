import csv
import xml.etree.ElementTree as xml
from base64 import b64decode
from html.parser import HTMLParser

import pytest

import cppo_torch as cppo

SPECIAL_TEXT = r"=1+1 <b onclick=x>|a_b&$\input{x}$%"


def test_failures_count_and_different_settings_are_separate_methods(tmp_path, write_run, read_report):
    for seed, score in enumerate([40.0, 60.0]):
        write_run("logs/a.hdf5", "cppo", seed, score, options={"xi": 0.1})
    write_run("logs/a.hdf5", "cppo", 2, None, error="diverged", options={"xi": 0.1})
    write_run("logs/a.hdf5", "cppo", 3, None, options={"xi": 0.1})
    write_run("logs/a.hdf5", "cppo", 0, 90.0, options={"xi": 0.2})
    rows = read_report()
    assert ["a.hdf5", "score", "50.0 ± 14.1 (2), 1 failed, 1 unfinished", "90.0 (1)"] in rows
    assert ["cppo algo.xi=0.1", "33.3", "33.3"] in [row[:3] for row in rows]
    assert ["run2", "failed", "diverged"] in rows
    records = csv.DictReader((tmp_path / "report" / "report.csv").read_text().splitlines())
    assert [row["score"] for row in records] == ["40.0", "60.0", "", "", "90.0"]


@pytest.mark.parametrize(
    ("data", "rows", "expected"),
    [("hopper-medium-v2", 10**6, True), ("hopper-medium-v2", 10**4, False), ("my/hopper-medium-v2", 10**6, False)],
)
def test_published_scores_require_full_d4rl_dataset(tmp_path, write_run, data, rows, expected):
    write_run(data, "cppo", 0, 50.0, rows=rows)
    text = cppo.report(tmp_path)
    assert ("103.6" in text) == ("OfflineRL-Kit" in text) == expected


def test_user_text_is_escaped_in_every_format(tmp_path, write_run):
    write_run(SPECIAL_TEXT, "_" + SPECIAL_TEXT, 0, 50.0)
    cppo.report(tmp_path)
    contents = {path.suffix: path.read_text() for path in (tmp_path / "report").iterdir()}
    assert r"\<b onclick=x\>\|a\_b\&\$\\input{x}\$%" in contents[".md"]
    assert r"\textbar{}a\_b\&\$\textbackslash{}input\{x\}\$\%" in contents[".tex"]
    assert next(csv.DictReader(contents[".csv"].splitlines()))["dataset"] == "'" + SPECIAL_TEXT

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(contents[".html"])
    assert SPECIAL_TEXT in texts and not {"b", "script", "link"} & {name for name, _ in tags}
    images = [dict(attributes)["src"] for name, attributes in tags if name == "img"]
    assert len(images) == 3
    assert all(xml.fromstring(b64decode(src.split(",")[1])).tag.endswith("svg") for src in images)


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(cppo.InputError, match="holds no runs"):
        cppo.report(tmp_path)


def test_results_have_mean_row_and_bold_best(tmp_path, write_run):
    for data, scores in {"a": (10.0, 30.0), "b": (80.0, 20.0), "c": (99.0, None)}.items():
        for algo, score in zip(("cppo", "mopo"), scores, strict=True):
            write_run(data, algo, 0, score)
    write_run("unscored", "cppo", 0, 1.0, scored=False)
    write_run("unscored", "mopo", 0, 2.0, scored=False)
    cppo.report(tmp_path)
    latex, markdown, html = ((tmp_path / f"report/report.{suffix}").read_text() for suffix in ("tex", "md", "html"))
    latex = " ".join(latex.split())
    assert r"a & score & 10.0 (1) & \textbf{30.0 (1)} \\" in latex
    assert r"c & score & 99.0 (1) & 1 unfinished \\" in latex
    assert r"\hline Mean of 2 & score & \textbf{45.0} & 25.0 \\" in latex
    assert "**45.0**" in markdown and "<strong>45.0</strong>" in html


def test_improvement_covers_unscored_tasks_and_ranks_failures_last(write_run, read_report):
    for seed, (first, second) in enumerate([(-5.0, -4.0), (-3.0, None)]):
        write_run("plant", "mle", seed, first, scored=False)
        write_run("plant", "cppo", seed, second, scored=False, error=None if second else "diverged")
    assert ["mle", "cppo", "0.75"] in [row[:3] for row in read_report()]
