"""Between a checkpoint and a model: the stored names of our parameters, the model's shape, and its weights.

Every stored tensor is either loaded or known to be unused.
"""

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adp_ros.errors import AdpError
from adp_ros.policy import memory
from adp_ros.policy.calibration import Calibration, ReadWeight
from adp_ros.policy.checkpoint import HEAD, PROPRIO, REFETCH, Checkpoint
from adp_ros.policy.int4 import Int4Linear
from adp_ros.policy.model import Model, empty_model
from adp_ros.policy.precision import Precision, quantise, rounded_weights
from adp_ros.policy.shape import ACTION_VALUES, Shape, TowerShape

FORMAT = 1  # of the `adp` entry that our own checkpoints add to config.json
# Public configs omit whatever has its default value.
DEFAULT_HEADS = 32
DEFAULT_ROPE_THETA = 10000.0
DEFAULT_TOWER_HEADS = [16, 16]
DEFAULT_NORM_EPS = 1e-6
PUBLIC_TOWERS = ["vit_large_patch14_reg4_dinov2.lvd142m", "vit_so400m_patch14_siglip_224"]

TOWERS = ("vision_backbone.featurizer", "vision_backbone.fused_featurizer")
LLAMA = "language_model.model"

# From our parameters' names to the checkpoint's, applied in this order.
_RENAMES = [
    (r"^towers\.0", TOWERS[0]),
    (r"^towers\.1", TOWERS[1]),
    (r"^llama", LLAMA),
    (r"^head\.blocks\.(\d+)", r"head.mlp_resnet_blocks.\1.ffn"),
    (r"^head", f"{HEAD}.model"),
    (r"^proprio", PROPRIO),
    (r"patch_embed", "patch_embed.proj"),
    (r"(\.blocks\.\d+)\.(qkv|proj)", r"\1.attn.\2"),
    (r"(ls\d)$", r"\1.scale_factor"),
    (r"embed_tokens$", "embed_tokens.weight"),
    (r"\.o\.", ".self_attn.o_proj."),
    (r"\.down\.", ".mlp.down_proj."),
]
# Our parameters that join several of the checkpoint's.
_FUSED = {
    r"(?<=\d\.)qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    r"gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    r"prefix$": ("cls_token", "reg_token"),
}
# Stored, but without effect on the actions. So is each tower's last block.
UNUSED = re.compile(r"language_model\.lm_head\.weight|vision_backbone\.\w+\.(norm|attn_pool)\..+")


def load_model(
    checkpoint: Checkpoint, device: torch.device, precision: Precision, calibration_path: Path | None = None
) -> Model:
    """Only int4 reads the calibration."""
    model = empty_model(read_shape(checkpoint))
    read = weight_reader(checkpoint, model, device)
    calibration = None
    if calibration_path and precision.name == "int4":
        calibration = Calibration(calibration_path, checkpoint)
    memory.check_fit(model, precision, device)
    return fill(model, read, device, precision, calibration)


def weight_reader(checkpoint: Checkpoint, model: Model, device: torch.device) -> ReadWeight:
    """Reads any of the model's parameters by name, once the checkpoint has proved to hold just those."""
    sources = {name: stored_shapes(name, tuple(value.shape)) for name, value in model.state_dict().items()}
    needed: dict[str, tuple[int, ...]] = {}
    for _, parts in sources.values():
        needed |= parts
    _check_tensors(checkpoint, model.shape, needed)

    def read(name: str) -> Tensor:
        axis, parts = sources[name]
        return torch.cat([checkpoint.tensors[part]().to(device) for part in parts], dim=axis)

    return read


def fill(
    model: Model, read: ReadWeight, device: torch.device, precision: Precision, calibration: Calibration | None = None
) -> Model:
    """Give a model its weights one at a time, so that neither host nor device ever holds much more than the result.

    A weight that is already on the device in the right dtype is shared, not copied.
    """
    rounded = rounded_weights(model, precision)
    with memory.explained(model, device):
        for buffer_name, buffer in model.named_buffers():
            owner, _, leaf = buffer_name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, buffer.to(device))
        for name in list(model.state_dict()):
            owner, _, leaf = name.rpartition(".")
            if calibration and name in rounded:
                model.set_submodule(owner, Int4Linear(calibration.matrix(name, device)))
                continue
            module = model.get_submodule(owner)
            setattr(module, leaf, nn.Parameter(read(name).to(device, precision.dtype), requires_grad=False))
            if name in rounded:
                assert isinstance(module, nn.Linear)
                model.set_submodule(owner, quantise(module, precision))
    return model


def stored_names(name: str) -> list[str]:
    """The checkpoint tensors that, joined in this order, make up one of our parameters."""
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    for pattern, parts in _FUSED.items():
        if re.search(pattern, name):
            return [re.sub(pattern, part, name) for part in parts]
    return [name]


def stored_shapes(name: str, shape: tuple[int, ...]) -> tuple[int, dict[str, tuple[int, ...]]]:
    """The axis along which a parameter's stored parts join, and the shape of each."""
    names = stored_names(name)
    if name.endswith("prefix"):
        class_token, register_tokens = names
        _, tokens, width = shape
        return 1, {class_token: (1, 1, width), register_tokens: (1, tokens - 1, width)}
    part_shape = (shape[0] // len(names), *shape[1:])
    return 0, dict.fromkeys(names, part_shape)


def stored_tensors(model: Model) -> dict[str, Tensor]:
    """Views of a model's parameters under their stored names. Each tower's unused last block repeats its first."""
    tensors: dict[str, Tensor] = {}
    for name, value in model.state_dict().items():
        axis, parts = stored_shapes(name, tuple(value.shape))
        lengths = [size[axis] for size in parts.values()]
        tensors.update(zip(parts, value.split(lengths, dim=axis), strict=True))
    for prefix, tower in zip(TOWERS, model.shape.towers, strict=True):
        first = f"{prefix}.blocks.0."
        last = f"{prefix}.blocks.{tower.blocks}."
        tensors |= {name.replace(first, last): value for name, value in tensors.items() if name.startswith(first)}
    return tensors


def _check_tensors(checkpoint: Checkpoint, shape: Shape, needed: dict[str, tuple[int, ...]]) -> None:
    for name, size in needed.items():
        if checkpoint.shapes.get(name) != size:
            found = f"has shape {checkpoint.shapes[name]}, not {size}" if name in checkpoint.shapes else "is missing"
            raise AdpError(f"Tensor {name} in {checkpoint.folder} {found}. {REFETCH}")
    last_blocks = tuple(f"{name}.blocks.{tower.blocks}." for name, tower in zip(TOWERS, shape.towers, strict=True))
    for name in checkpoint.shapes:
        if name not in needed and not name.startswith(last_blocks) and not UNUSED.fullmatch(name):
            raise AdpError(
                f"{checkpoint.folder} has a tensor that we would have to ignore: {name}. "
                "Only plain OFT is supported, with any LoRA merged and without FiLM."
            )


def read_shape(checkpoint: Checkpoint) -> Shape:
    """Sizes come from the tensors. The configs supply only what no tensor shows."""
    try:
        return _read_shape(checkpoint)
    except KeyError as error:
        raise AdpError(f"{checkpoint.folder} lacks {error}, so it is not a whole OFT checkpoint. {REFETCH}") from error


def _read_shape(checkpoint: Checkpoint) -> Shape:
    config = checkpoint.document("config.json")
    processor = checkpoint.document("preprocessor_config.json")
    text = config["text_config"]
    sizes = checkpoint.shapes
    heads = text.get("num_attention_heads", DEFAULT_HEADS)
    layers = _count_blocks(checkpoint, f"{LLAMA}.layers")
    version = config.get("adp", {}).get("format", FORMAT)
    if version != FORMAT:
        raise AdpError(f"{checkpoint.folder} has format {version}, and this release reads {FORMAT}. Update adp_ros.")
    _require(
        checkpoint,
        text,
        model_type="llama",
        hidden_act="silu",
        rope_scaling=None,
        num_key_value_heads=heads,
        num_hidden_layers=layers,
    )
    _require(checkpoint, config, timm_override_act_layers=[None, None], use_fused_vision_backbone=True)
    _require(checkpoint, processor, image_resize_strategy="resize-naive", tvf_do_letterbox=False)
    if "adp" not in config:
        _require(checkpoint, config, timm_model_ids=PUBLIC_TOWERS)
    action_values, head_width = sizes[f"{HEAD}.model.fc2.weight"]
    if action_values != ACTION_VALUES:
        raise AdpError(f"{checkpoint.folder} predicts {action_values} values a step; we drive one arm, with 7.")

    vocabulary, width = sizes[f"{LLAMA}.embed_tokens.weight"]
    tower_heads = config.get("adp", {}).get("tower_heads", DEFAULT_TOWER_HEADS)
    proprio_layer = sizes.get(f"{PROPRIO}.fc1.weight")
    return Shape(
        image_size=config["image_sizes"][0],
        patch_size=sizes[f"{TOWERS[0]}.patch_embed.proj.weight"][-1],
        towers=tuple(
            _read_tower(checkpoint, name, tower_heads[i], processor["tvf_normalize_params"][i])
            for i, name in enumerate(TOWERS)
        ),
        projector_width=sizes["projector.fc1.weight"][0],
        width=width,
        mlp_width=sizes[f"{LLAMA}.layers.0.mlp.up_proj.weight"][0],
        layers=layers,
        heads=heads,
        vocabulary=vocabulary,
        head_width=head_width,
        head_blocks=_count_blocks(checkpoint, f"{HEAD}.model.mlp_resnet_blocks"),
        proprio_values=proprio_layer[1] if proprio_layer else 0,
        norm_eps=text.get("rms_norm_eps", DEFAULT_NORM_EPS),
        rope_theta=_read_rope_theta(checkpoint, text),
    )


def _read_rope_theta(checkpoint: Checkpoint, text: dict[str, Any]) -> float:
    """transformers 4 writes `rope_theta` by itself. Version 5 puts it in `rope_parameters`, which wins over that."""
    parameters = text.get("rope_parameters")
    if parameters is None:
        parameters = {}
    if not isinstance(parameters, dict):
        raise AdpError(f"{checkpoint.folder} sets rope_parameters to {parameters!r}, not to an object. {REFETCH}")
    _require(checkpoint, parameters, rope_type="default", type="default", partial_rotary_factor=1.0)
    theta = parameters.get("rope_theta", text.get("rope_theta", DEFAULT_ROPE_THETA))
    if type(theta) not in (int, float) or not 0 < theta < math.inf:
        raise AdpError(f"{checkpoint.folder} sets rope_theta to {theta!r}, not to a positive number. {REFETCH}")
    return float(theta)


def _read_tower(checkpoint: Checkpoint, name: str, heads: int, normalisation: dict[str, Any]) -> TowerShape:
    sizes = checkpoint.shapes
    blocks = max(_count_blocks(checkpoint, f"{name}.blocks") - 1, 0)
    prefix_tokens = 0
    if f"{name}.cls_token" in sizes:
        prefix_tokens = 1 + sizes[f"{name}.reg_token"][1]
    return TowerShape(
        width=sizes[f"{name}.pos_embed"][-1],
        mlp_width=sizes[f"{name}.blocks.0.mlp.fc1.weight"][0] if blocks else 0,
        blocks=blocks,
        heads=heads,
        prefix_tokens=prefix_tokens,
        layer_scale=f"{name}.blocks.0.ls1.scale_factor" in sizes,
        mean=tuple(normalisation["mean"]),
        std=tuple(normalisation["std"]),
    )


def _count_blocks(checkpoint: Checkpoint, prefix: str) -> int:
    """How many numbered blocks are stored under this prefix."""
    matches = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in checkpoint.shapes)
    return max((int(match[1]) + 1 for match in matches if match), default=0)


def _require(checkpoint: Checkpoint, settings: dict[str, Any], **expected: object) -> None:
    for name, value in expected.items():
        if settings.get(name, value) != value:
            raise AdpError(
                f"{checkpoint.folder} sets {name} to {settings[name]!r}, but only {value!r} can run with its tensors. "
                "Use an OFT checkpoint fine-tuned from openvla/openvla-7b."
            )
