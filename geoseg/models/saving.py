"""Writing a network as a model folder. Importing this imports torch."""

import copy
from pathlib import Path

import torch
from safetensors.torch import save

from geoseg.models.folder import GRAPH_FILE, WEIGHTS_FILE, write_description
from geoseg.models.graphs import export_graph
from geoseg.models.model import Model


def save_model(network: torch.nn.Module, model: Model, folder: Path, half: bool = False) -> None:
    """Write the folder's three files. `half` rounds the weights to float16, which halves its size."""
    network = copy.deepcopy(network).to("cpu", torch.float16 if half else torch.float32).eval()
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    (folder / WEIGHTS_FILE).write_bytes(save(weights))
    (folder / GRAPH_FILE).write_bytes(export_graph(network.float(), model).SerializeToString())
    write_description(model, folder)
