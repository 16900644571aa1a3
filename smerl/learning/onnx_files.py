"""Writing a torch module as one ONNX file, whose first dimension is the batch."""

import json
import logging
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from smerl.errors import InputError
from smerl.runs.files import replacing


def to_onnx(module: nn.Module, examples: Mapping[str, Tensor], output: str) -> Any:
    """Trace `module` into an ONNX model. `examples` are its inputs by name, with two rows or more each."""
    if not find_spec("onnxscript"):
        raise InputError('Exporting needs an extra: in the clone, run pip install ".[export]".')
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it lacks
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                module.eval(), (list(examples.values()),), input_names=list(examples), output_names=[output],
                dynamic_shapes=([{0: batch}] * len(examples),), dynamo=True, verbose=False,
            )  # fmt: skip
        except torch.onnx.OnnxExporterError as error:
            raise InputError(f"torch cannot export this model: {str(error.__cause__ or error)[:300]}") from error
    assert program is not None
    model = program.model_proto
    if not all(value.type.tensor_type.shape.dim[0].dim_param for value in model.graph.input):
        raise InputError("The model fixes the batch size when it is traced, as len(x) does. Use x.shape[0].")
    return model


def write_onnx(path: Path, model: Any, notes: Mapping[str, Any]) -> None:
    """Write `model` to `path`, with each of `notes` as JSON in the file's metadata."""
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input, *model.graph.output):
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    for key, value in notes.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
