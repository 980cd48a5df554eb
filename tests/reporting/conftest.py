import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from cppo_torch.storage import json_files


@pytest.fixture
def write_run(tmp_path):
    """Write the files of a run in `tmp_path`. `score=None` is unfinished; `started=False` fails before run.json."""

    def write(data, algo, seed, score, *, error=None, started=True, scored=True, **details):
        directory = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        directory.mkdir()
        history, data_hash = details.get("history", 1), details.get("data_hash", data)
        settings = {"seed": seed, "steps": 100 if started else None, **details.get("settings", {})}
        record = {"algo": {"name": algo, **details.get("options", {})}, "data": {"name": data}, "settings": settings}
        if started:
            record["data"] |= {"rows": details.get("rows", 10_000), "hash": f"{history}{data_hash}"}
            json_files.write_json(directory / "run.json", record)
            header = {"cppo": json.dumps({"spec": {"history": history}})}
            save_file({"weights": np.zeros(1)}, directory / "policy.safetensors", header)
        if error:
            json_files.write_json(directory / "failure.json", record | {"error": error})
        elif score is not None:
            result = {"score": score if scored else None, "return_mean": 30 * score, "seconds": 60.0}
            result |= details.get("result", {})
            json_files.write_json(directory / "result.json", result | {"data_hash": record["data"]["hash"]})
            rows = details.get("model_rows", []) + [
                {"policy/update": update, "seconds": 60, "eval/return_mean": 30 * value}
                | ({"eval/score": value} if scored else {})
                for update, value in details.get("curve", {100: score}).items()
            ]
            (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return directory

    return write


@pytest.fixture
def read_report(tmp_path):
    """Return the rows of the plain-text report of `tmp_path`, as lists of cells."""
    from cppo_torch import report

    return lambda: [
        [cell.strip() for cell in line.split("  ") if cell.strip()] for line in report(tmp_path).split("\n")
    ]
