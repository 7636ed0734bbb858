"""How the public checkpoint layout names our parameters."""

import re

import torch

from adp_ros.policy.model import Model

TOWERS = ("vision_backbone.featurizer", "vision_backbone.fused_featurizer")
LLAMA = "language_model.model"
# These two are files of their own; their names prefix their tensors here.
HEAD, PROPRIO = "action_head", "proprio_projector"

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
_FUSED = {
    r"(?<=\d\.)qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    r"gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    r"prefix$": ("cls_token", "reg_token"),
}
# Stored, but without effect on the actions. So is each tower's last block.
UNUSED = re.compile(r"language_model\.lm_head\.weight|vision_backbone\.\w+\.(norm|attn_pool)\..+")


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
        return 1, {names[0]: (1, 1, shape[2]), names[1]: (1, shape[1] - 1, shape[2])}
    return 0, dict.fromkeys(names, (shape[0] // len(names), *shape[1:]))


def stored_tensors(model: Model) -> dict[str, torch.Tensor]:
    """Views of a model's parameters under their stored names. Each tower's unused last block repeats its first."""
    tensors: dict[str, torch.Tensor] = {}
    for name, value in model.state_dict().items():
        axis, parts = stored_shapes(name, tuple(value.shape))
        tensors |= zip(parts, value.split([size[axis] for size in parts.values()], dim=axis), strict=True)
    for prefix, tower in zip(TOWERS, model.shape.towers, strict=True):
        first, last = f"{prefix}.blocks.0.", f"{prefix}.blocks.{tower.blocks}."
        tensors |= {name.replace(first, last): value for name, value in tensors.items() if name.startswith(first)}
    return tensors
