"""Offline verdicts, and runs that deliver another policy than their last checkpoint."""

import csv

BETTER = {"better": True, "worse": False, "fallback": False, "verdict": "Better <b>by 5%</b>."}
NOT_SHOWN = {"better": False, "worse": False, "fallback": False, "last_score": None, "last_return_mean": None}
FALLBACK = {"better": False, "worse": True, "fallback": True, "last_score": 0.0, "last_return_mean": 0.0}


def test_verdicts_are_counted_in_every_format(tmp_path, write_run, read_report):
    results = [BETTER, BETTER, NOT_SHOWN, {"better": False}, FALLBACK, {"better": None}]
    for seed, result in enumerate(results):
        write_run("plant", "cppo", seed, 10.0, result=result)
    write_run("plant", "cppo", 6, None, error="diverged")
    write_run("plant", "bc", 0, 10.0)
    rows = read_report()
    header_index = rows.index(["Dataset", "Method", "Better", "Undecided", "Worse", "No verdict", "Fallbacks"])
    assert rows[header_index + 1 : header_index + 3] == [["plant", "cppo", "2", "2", "1", "1", "1"], []]

    contents = {path.suffix: path.read_text() for path in (tmp_path / "report").iterdir()}
    assert r"plant & cppo & 2 & 2 & 1 & 1 & 1 \\" in " ".join(contents[".tex"].split())
    assert "<h2>Verdicts</h2>" in contents[".html"] and "Better &lt;b&gt;by 5%&lt;/b&gt;." in contents[".html"]
    records = list(csv.DictReader(contents[".csv"].splitlines()))[1:]
    assert [row["verdict"] for row in records] == ["better", "better", "undecided", "undecided", "worse", "", ""]
    assert [row["fallback"] for row in records] == ["False", "False", "False", "", "True", "", ""]
    assert [row["last_score"] for row in records] == ["10.0"] * 4 + ["0.0", "10.0", ""]


def test_last_checkpoint_is_reported_beside_delivered_policy(write_run, read_report):
    write_run("plant", "cppo", 0, 40.0, result=FALLBACK)
    write_run("plant", "cppo", 1, 60.0, result=NOT_SHOWN)
    for seed in (0, 1):
        write_run("plant", "mle", seed, 35.0)
    rows = read_report()
    assert [row[2] for row in rows if row[:2] == ["plant", "score"]] == ["50.0 ± 14.1 (2)", "30.0 ± 42.4 (2)"]
    assert [row[1] for row in rows if row[:1] == ["cppo"] and len(row) > 4] == ["50.0", "30.0"]
    assert [row[2] for row in rows if row[:2] == ["cppo", "mle"]] == ["1.00", "0.50"]


def test_last_checkpoint_of_unscored_task_is_its_return(write_run, read_report):
    write_run("plant", "cppo", 0, 2.0, scored=False, result=FALLBACK | {"last_score": None, "last_return_mean": -7.0})
    assert [row[2] for row in read_report() if row[:2] == ["plant", "return"]] == ["60.0 (1)", "-7.0 (1)"]


def test_runs_without_verdicts_or_fallbacks_add_no_tables(write_run, read_report):
    write_run("plant", "bc", 0, 10.0)
    assert [row[0].partition(".")[0] for row in read_report() if len(row) == 1] == ["Results", "Aggregates"]
