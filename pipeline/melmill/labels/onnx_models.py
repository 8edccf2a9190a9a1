"""Opens ONNX files, to run on one CPU."""

from functools import cache
from pathlib import Path
from typing import Any

from melmill.common.errors import Refused, explain


@cache
def open_model(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise Refused(f"cannot load {path} as an ONNX model: {explain(error)}") from error


def input_names(model: Any) -> set[str]:
    return {one.name for one in model.get_inputs()}
