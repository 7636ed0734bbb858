"""Fit Llama's 4-bit matrices to the inputs that they will really get, and store them for every later start."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from adp_ros.errors import AdpError
from adp_ros.files import sync
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.int4 import Int4Linear, Int4Matrix, round_for_inputs
from adp_ros.policy.llama import Layer, rotary_table
from adp_ros.policy.shape import Shape

FORMAT = 1
FORMAT_KEY = "adp_calibration"
RECALIBRATE = "Make one with `adp calibrate DATASET --out FILE`, and give calibration:=FILE."

ReadWeight = Callable[[str], Tensor]  # by the name of our parameter
Matrices = dict[str, Int4Matrix]  # by the same names


def fit_layers(
    shape: Shape, read: ReadWeight, names: Collection[str], inputs: list[Tensor], device: torch.device
) -> Iterator[Matrices]:
    """Each layer's share of `names`, rounded for `inputs`, which are Llama's and are used up.

    The device holds one layer at a time. Each is fitted to what the rounded layers before it give.
    """
    for depth in range(shape.layers):
        prefix = f"llama.layers.{depth}."
        with torch.device("meta"):
            layer = Layer(shape, last=depth == shape.layers - 1)
        weights = {name: read(prefix + name).to(device, torch.bfloat16) for name in layer.state_dict()}
        layer.requires_grad_(False).load_state_dict(weights, assign=True)
        products = [name for name, _ in layer.named_children() if f"{prefix}{name}.weight" in names]

        matrices = {}
        for name, moments in _input_moments(layer, products, shape, inputs).items():
            if not moments.isfinite().all():
                raise AdpError(f"The inputs of {prefix}{name} are not finite, so weights are damaged. Replace them.")
            matrix = round_for_inputs(weights[f"{name}.weight"], moments)
            setattr(layer, name, Int4Linear(matrix))
            matrices[f"{prefix}{name}.weight"] = Int4Matrix(*(tensor.cpu() for tensor in matrix))
        for i, x in enumerate(inputs):
            inputs[i] = _run(layer, shape, x).cpu()
        yield matrices


def _input_moments(layer: Layer, products: Sequence[str], shape: Shape, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    """For each named product, the sum of x^T x over all the rows x that it is given."""
    moments: dict[str, Tensor] = {}

    def add(name: str, _: nn.Module, arguments: tuple[Tensor]) -> None:
        rows = arguments[0].flatten(0, -2).float()
        if name not in moments:
            moments[name] = rows.new_zeros(rows.shape[1], rows.shape[1])
        moments[name].addmm_(rows.T, rows)

    hooks = [layer.get_submodule(name).register_forward_pre_hook(partial(add, name)) for name in products]
    for x in inputs:
        _run(layer, shape, x)
    for hook in hooks:
        hook.remove()
    return moments


def _run(layer: Layer, shape: Shape, x: Tensor) -> Tensor:
    device = layer.input_layernorm.weight.device
    return layer.forward(x.to(device), rotary_table(shape, x.shape[1], device))


def write_calibration(path: Path, checkpoint: Checkpoint, layers: Iterable[Matrices]) -> None:
    """The file appears whole or not at all."""
    tensors: dict[str, Tensor] = {}
    for matrices in layers:
        for name, matrix in matrices.items():
            tensors |= {f"{name}.{part}": tensor for part, tensor in matrix._asdict().items()}
    unfinished = path.with_name(f".{path.name}.unfinished")
    try:
        unfinished.touch()
        usual_mode = unfinished.stat().st_mode
        save_file(tensors, unfinished, {FORMAT_KEY: str(FORMAT), "weights": _identify_llama(checkpoint)})
        unfinished.chmod(usual_mode)  # safetensors would let no other user read it
        sync(unfinished)
        unfinished.replace(path)
    except SafetensorError as error:
        raise AdpError(f"Cannot write {path} ({error}). Free some space, or choose another path.") from error
    finally:
        unfinished.unlink(missing_ok=True)


class Calibration:
    """A stored one. It replaces most of Llama's weights, so it is refused for any others than it was made from."""

    def __init__(self, path: Path, checkpoint: Checkpoint) -> None:
        self._path = path
        if not path.is_file():
            raise AdpError(f"The calibration '{path}' is not a file. {RECALIBRATE}")
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
        except SafetensorError as error:
            raise AdpError(f"{path} is no calibration, or is damaged ({error}). {RECALIBRATE}") from error
        if FORMAT_KEY not in metadata:
            raise AdpError(f"{path} is no calibration. {RECALIBRATE}")
        if metadata[FORMAT_KEY] != str(FORMAT):
            raise AdpError(
                f"{path} has format {metadata[FORMAT_KEY]}, and this release reads {FORMAT}. Update adp_ros."
            )
        if metadata.get("weights") != _identify_llama(checkpoint):
            raise AdpError(f"{path} was made for other weights than those in {checkpoint.folder}. {RECALIBRATE}")

    def matrix(self, name: str, device: torch.device) -> Int4Matrix:
        try:
            with safe_open(self._path, "pt") as file:
                parts = [file.get_tensor(f"{name}.{part}") for part in Int4Matrix._fields]
        except SafetensorError as error:
            raise AdpError(f"{self._path} is damaged ({error}). {RECALIBRATE}") from error
        return Int4Matrix(*(part.to(device, copy=True) for part in parts))  # a view would follow the file's changes


def _identify_llama(checkpoint: Checkpoint) -> str:
    """A hash of the first row of each of its matrices. Training changes those, and an edited action space does not."""
    digest = hashlib.sha256()
    for name in sorted(checkpoint.tensors):
        if name.startswith("language_model.") and name.endswith("_proj.weight"):
            digest.update(checkpoint.tensors[name]()[0].float().numpy().tobytes())
    return digest.hexdigest()
