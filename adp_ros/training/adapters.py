"""peft's LoRA adapters on our model, one for each layer of the public layout."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adp_ros.policy.model import Model
from adp_ros.policy.weights import stored_names
from adp_ros.training.export import write_tensors
from adp_ros.training.folder import write_json

NAME = "default"  # peft's, for a model's only adapter
SETTINGS = {"r": 32, "lora_alpha": 16, "lora_dropout": 0.0, "init_lora_weights": "gaussian"}


class UnfusedLayer(nn.Module):
    """One of our layers as the layers that a checkpoint stores, such as q, k and v.

    Some of our code reads a layer's `weight` in place of calling it. peft would answer with the frozen
    weight and so skip the adapter; this answers with their sum, through which gradients flow.
    """

    def __init__(self, layer: nn.Linear | nn.Conv2d, names: list[str]) -> None:
        super().__init__()
        self.names = names
        self.bias = layer.bias
        self.in_features = layer.weight.shape[1]
        self.parts: Any = nn.ModuleList()
        if len(names) == 1:
            self.parts.append(layer)
        else:
            self.parts.extend(_linear(weight) for weight in layer.weight.chunk(len(names)))

    @property
    def weight(self) -> Tensor:
        return torch.cat([merged(part.weight, part) for part in self.parts])

    def forward(self, x: Tensor) -> Tensor:
        outputs: list[Tensor] = [part(x) for part in self.parts]
        return torch.cat(outputs, dim=-1) if len(outputs) > 1 else outputs[0]


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    return layer


def merged(weight: Tensor, adapter: Any) -> Tensor:
    """Summed in float32, so that a bfloat16 weight is rounded once."""
    total: Tensor = weight + adapter.get_delta_weight(NAME)
    return total.to(weight.dtype)


def add(model: Model) -> dict[str, Any]:
    """Freeze the model and adapt what OFT's `all-linear` does. Returns peft's layers, by their weights' stored names.

    That includes each tower's first convolution: OFT's peft matches layers by name, and it is called `proj` too.
    """
    import peft  # takes two seconds, and the tiny policy does not need it

    unfused_layers = []
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear | nn.Conv2d) and name.startswith(("towers", "projector", "llama")):
            unfused = UnfusedLayer(layer, stored_names(f"{name}.weight"))
            model.set_submodule(name, unfused)
            unfused_layers.append(unfused)
    peft.inject_adapter_in_model(peft.LoraConfig(target_modules=r".*\.parts\.\d+", **SETTINGS), model)

    adapters = {}
    for unfused in unfused_layers:
        for name, adapter in zip(unfused.names, unfused.parts, strict=True):
            adapter.lora_A.float()
            adapter.lora_B.float()
            adapter.cast_input_dtype_enabled = False  # autocast would only cast it back
            adapters[name] = adapter
    return adapters


def write(folder: Path, adapters: dict[str, Any]) -> None:
    """In peft's format, under the official model's names."""
    layers = {name.removesuffix(".weight"): adapter for name, adapter in adapters.items()}
    # LoraConfig.save_pretrained would write every key of the installed peft, and OFT's 0.11.1 refuses newer ones.
    config = {"peft_type": "LORA", "inference_mode": True, "target_modules": list(layers), **SETTINGS}
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "adapter_config.json", config)
    tensors = {}
    for name, adapter in layers.items():
        tensors[f"base_model.model.{name}.lora_A.weight"] = adapter.lora_A[NAME].weight.detach().cpu()
        tensors[f"base_model.model.{name}.lora_B.weight"] = adapter.lora_B[NAME].weight.detach().cpu()
    write_tensors(folder / "adapter_model.safetensors", tensors)
