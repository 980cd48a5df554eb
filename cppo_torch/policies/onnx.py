"""Write and run ONNX files."""

import json
import logging
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from cppo_torch.data.dataset import Spec
from cppo_torch.errors import InputError
from cppo_torch.storage.datasets import deserialize_spec, serialize_spec

ActionFunction = Callable[[np.ndarray], np.ndarray]
OUTPUT_NAMES = ("action", "unfamiliar", "next_state")
ONNX_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def write_onnx(program: torch.export.ExportedProgram, spec: Spec, path: Path) -> ActionFunction:
    require_packages("onnx", "onnxruntime", "onnxscript")
    for name in ("torch.onnx", "onnxscript"):  # they warn of operators that the policy does not use
        logging.getLogger(name).setLevel(logging.ERROR)
    output_names = OUTPUT_NAMES[: len(program.graph_signature.user_outputs)]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        converted = torch.onnx.export(program, output_names=output_names, verbose=False)
    assert converted is not None
    for node in converted.model.graph:
        node.metadata_props.clear()  # stack traces, which hold this machine's paths
    converted.model.metadata_props["cppo"] = json.dumps(serialize_spec(spec))
    path.write_bytes(converted.model_proto.SerializeToString())
    return read_onnx(path)[0]


def read_onnx(path: Path) -> tuple[ActionFunction, Spec | None]:
    """Load an ONNX model whose first output is the action. Return its function, and its spec if it stores one."""
    require_packages("onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
        stored = session.get_modelmeta().custom_metadata_map.get("cppo")
        spec = deserialize_spec(json.loads(stored)) if stored else None
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise InputError(f"{path} cannot be read as ONNX ({' '.join(str(error).split())})") from None
    model_input, *other_inputs = session.get_inputs() or [None]
    boundaries = [spec.sizes[0]] if spec and [item.name for item in other_inputs] == ["state"] else []
    if (
        model_input is None
        or len(other_inputs) > len(boundaries)
        or model_input.type not in ONNX_TYPES
        or len(model_input.shape) != 2
    ):
        raise InputError(f"{path} must have one input, of float32 or float64 and of shape [batch, observations]")
    input_names, output_names = [item.name for item in session.get_inputs()], [session.get_outputs()[0].name]

    def run(rows: np.ndarray) -> np.ndarray:
        batches = rows[:, None] if model_input.shape[0] == 1 else rows[None]
        outputs = []
        for batch in batches:
            parts = np.hsplit(batch.astype(ONNX_TYPES[model_input.type]), boundaries)
            outputs.append(session.run(output_names, dict(zip(input_names, parts, strict=True)))[0])
        return np.concatenate(outputs)

    return run, spec


def require_packages(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise InputError(f"ONNX needs more packages: pip install {' '.join(missing)}")
