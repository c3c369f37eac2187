"""Writing an agent as an ONNX file."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from trueppo.errors import ConfigError, require
from trueppo.export.graph import AgentGraph
from trueppo.system import storage
from trueppo.training.agent import Agent, model_of


def write_onnx(agent: Agent, path: Path) -> str:
    """Returns a line that names the graph's inputs and outputs."""
    if path.suffix == ".safetensors":
        raise ConfigError(f"{path} is named as an agent file is. Give --onnx a name.onnx.")
    require("onnxscript", "onnx")
    graph = AgentGraph(model_of(agent)).eval()
    examples = tuple(map(torch.from_numpy, graph.examples.values()))
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                graph,
                examples,
                input_names=list(graph.examples),
                output_names=graph.output_names,
                dynamic_shapes=(tuple({0: batch} for _ in examples),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ConfigError(
            f"PyTorch cannot export this network: {cause}. In an encoder of your own, use only "
            "tensor operations, and no branch on a tensor's value."
        ) from None
    assert program is not None
    storage.write_atomically(path, program.model_proto.SerializeToString())
    inputs = (
        f"{k} {v.dtype}[{', '.join(['batch', *map(str, v.shape[1:])])}]"
        for k, v in graph.examples.items()
    )
    return f"Wrote {path}. Inputs: {', '.join(inputs)}. Outputs: {', '.join(graph.output_names)}."


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on packages and operators that have nothing to do with this graph."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
