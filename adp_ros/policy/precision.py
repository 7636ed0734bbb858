"""Where a model runs and in which numbers. The lossy modes are only ever a user's choice."""

import logging
import warnings
from dataclasses import dataclass

import torch
from torch import nn

from adp_ros.errors import AdpError, unknown
from adp_ros.policy.int4 import Int4Linear, round_to_nearest
from adp_ros.policy.model import Model

FLOAT8_CAPABILITY = (8, 9)
WIDTH_MULTIPLE = 16  # that float8's kernels and int4's groups need

# Importing torchao, which transformers also does, warns about kernels and registrations that we never use.
for _noisy in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_noisy).setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "(Int8|Float8)Tensor does not implement _stable_hash")  # advice for its authors


@dataclass(frozen=True)
class Precision:
    name: str
    dtype: torch.dtype  # of the activations, and of all weights that are not rounded to fewer bits
    tolerance: float  # between two correct ways to compute the same pass, in normalised actions
    stage_tolerance: float  # the same for one stage of a pass, as a relative error
    lossy: bool = False


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float32", torch.float32, tolerance=1e-3, stage_tolerance=1e-3),
        # Each of two passes may be 0.05 from float32, as the official code may.
        Precision("bfloat16", torch.bfloat16, tolerance=0.1, stage_tolerance=0.1),
        # Each activation is rounded to 3 bits, up or down.
        Precision("float8", torch.bfloat16, tolerance=0.25, stage_tolerance=0.3, lossy=True),
        Precision("int8", torch.bfloat16, tolerance=0.1, stage_tolerance=0.1, lossy=True),
        Precision("int4", torch.bfloat16, tolerance=0.1, stage_tolerance=0.1, lossy=True),
    )
}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    valid = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    name = str(name).lower()
    if name not in valid and f"{name}:0" not in valid:
        raise AdpError(f"torch {torch.__version__} has no device '{name}' here. Choose from: auto, {', '.join(valid)}.")
    return torch.device(name)


def choose_precision(name: str, device: torch.device) -> Precision:
    if name == "auto":
        name = "bfloat16" if device.type == "cuda" else "float32"
    if name not in PRECISIONS:
        raise unknown("dtype", name, ["auto", *PRECISIONS])
    if PRECISIONS[name] not in available(device):
        raise AdpError("float8 needs an NVIDIA GPU of the RTX 40 series, an H100 or newer. Use bfloat16 or int8.")
    return PRECISIONS[name]


def available(device: torch.device) -> list[Precision]:
    has_float8 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= FLOAT8_CAPABILITY
    return [precision for precision in PRECISIONS.values() if has_float8 or precision.name != "float8"]


def rounded_weights(model: Model, precision: Precision) -> set[str]:
    """Llama's matrices, but for two that are read in parts: the first QKV scores tokens, and the last skips rows."""
    if not precision.lossy:
        return set()
    names = {f"llama.{name}.weight" for name, module in model.llama.named_modules() if isinstance(module, nn.Linear)}
    return names - {f"llama.layers.{i}.qkv.weight" for i in (0, model.shape.layers - 1)}


def quantise(layer: nn.Linear, precision: Precision) -> nn.Module:
    """The layer with each weight rounded to the nearest value. Only float8 also multiplies in fewer bits."""
    is_uneven = layer.in_features % WIDTH_MULTIPLE or layer.out_features % WIDTH_MULTIPLE
    if is_uneven and precision.name != "int8":  # torchao would skip such a layer without a word
        raise AdpError(
            f"{precision.name} needs widths that are multiples of {WIDTH_MULTIPLE}. Use bfloat16 for this model."
        )
    if precision.name == "int4":
        return Int4Linear(round_to_nearest(layer.weight))

    from torchao import quantization as ao

    # Both have one scale per row. Left to itself, torchao would turn on TF32 and autotuning for the whole process.
    if precision.name == "int8":
        config = ao.Int8WeightOnlyConfig(set_inductor_config=False)
    else:
        config = ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow(), set_inductor_config=False)
    ao.quantize_(layer, config)
    return layer
