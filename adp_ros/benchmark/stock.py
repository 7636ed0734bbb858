"""Stock OpenVLA-OFT from transformers' own classes: the reference for our actions and for our speed.

It is eager, uses SDPA, and does what the official code does: each view alone, every tower block, the key-value
cache and the vocabulary logits. It shares no arithmetic with our forward pass.
"""

import io
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import simplejpeg
import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.control.poses import Array
from adp_ros.policy import Prediction
from adp_ros.policy.checkpoint import HEAD, PROPRIO
from adp_ros.policy.pruning import Quotas
from adp_ros.policy.shape import ACTION_TOKENS, ACTION_VALUES, Shape, TowerShape
from adp_ros.policy.stage_timer import StageTimer
from adp_ros.policy.weights import LLAMA, TOWERS

# From transformers' names, in its older and newer spellings, to the checkpoint's.
_TOWER_NAMES = [
    (r"^vision_model\.", ""),
    (r"^encoder\.layers?", "blocks"),
    (r"layer_norm(\d)", r"norm\1"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.scale_factor"),
    (r"(attention|self_attn)\.(o_proj|out_proj|output\.dense)", "attn.proj"),
    (r"(attention\.|self_attn\.)+(q|k|v)\w+", r"attn.\2"),
    (r"embeddings\.patch_embedding(s\.projection)?", "patch_embed.proj"),
    (r"embeddings\.position_embedding(s|\.weight)", "pos_embed"),
    (r"embeddings\.register_tokens", "reg_token"),
    (r"embeddings\.", ""),
]


def preprocess(frame: Array, size: int) -> Array:
    """The official resize and crop, with Pillow and NumPy in place of TensorFlow, which is slower still."""
    if frame.shape[:2] != (size, size):
        jpeg = io.BytesIO()
        Image.fromarray(frame).save(jpeg, "JPEG", quality=95)
        frame = simplejpeg.decode_jpeg(jpeg.getvalue(), fastdct=True, fastupsample=False)
        planes = [Image.fromarray(frame[..., i].astype(np.float32)) for i in range(3)]
        resized = [np.asarray(plane.resize((size, size), Image.Resampling.LANCZOS)) for plane in planes]
        frame = np.stack(resized, axis=-1).round().clip(0, 255).astype(np.uint8)
    side = np.sqrt(np.float32(0.9))
    positions = (size - 1) * (1 - side) / 2 + np.arange(size, dtype=np.float32) * side
    low = positions.astype(int)
    share = positions % 1
    image = frame * np.float32(1 / 255)
    image = image[:, low] + (image[:, low + 1] - image[:, low]) * share[:, None]
    image = image[low] + (image[low + 1] - image[low]) * share[:, None, None]
    return np.asarray(image * np.float32(255.5)).astype(np.uint8)


class Stock:
    def __init__(self, shape: Shape, tensors: Mapping[str, Tensor]) -> None:
        """`tensors` has the checkpoint's names. They are used in place, so no weight is held twice."""
        self.shape = shape
        self._tensors = tensors
        self._embeddings = tensors[f"{LLAMA}.embed_tokens.weight"]
        self._towers = [self._tower(name, tower) for name, tower in zip(TOWERS, shape.towers, strict=True)]
        config = _config(
            "LlamaConfig",
            hidden_size=shape.width,
            intermediate_size=shape.mlp_width,
            num_hidden_layers=shape.layers,
            num_attention_heads=shape.heads,
            vocab_size=shape.vocabulary,
            rms_norm_eps=shape.norm_eps,
            rope_theta=shape.rope_theta,
            is_causal=False,
        )
        # Its logits are thrown away, so where the vocabulary head was not loaded any matrix of its size will do.
        self._llama = _build(
            transformers.LlamaForCausalLM,
            config,
            lambda name, _: tensors.get(f"language_model.{name}", self._embeddings),
        )
        self._llama.model.rotary_emb = type(self._llama.model.rotary_emb)(config).to(self._embeddings.device)
        for layer in self._llama.model.layers:
            layer.self_attn.is_causal = False

    def _tower(self, prefix: str, tower: TowerShape) -> Any:
        blocks = tower.blocks + 1 if tower.blocks else 0
        options = {
            "hidden_size": tower.width,
            "num_hidden_layers": blocks,
            "num_attention_heads": tower.heads,
            "image_size": self.shape.image_size,
            "patch_size": self.shape.patch_size,
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-6,
        }

        def weight(name: str, like: Tensor) -> Tensor:
            for pattern, replacement in _TOWER_NAMES:
                name = re.sub(pattern, replacement, name)
            if re.match("mask_token|(post_)?layernorm", name):  # never run
                return self._embeddings.new_zeros(like.shape)
            projection = re.search(r"attn\.([qkv])\.", name)
            if projection:
                fused_name = name.replace(projection[0], "attn.qkv.")
                thirds = self._tensors[f"{prefix}.{fused_name}"].chunk(3)
                return thirds["qkv".index(projection[1])]
            value = self._tensors[f"{prefix}.{name}"]
            if name == "pos_embed":  # transformers gives the class token a position too; OFT's is zero
                return F.pad(value, (0, 0, 1, 0)) if tower.prefix_tokens else value[0]
            return value

        if tower.prefix_tokens:
            options |= {"mlp_ratio": tower.mlp_width // tower.width, "num_register_tokens": tower.prefix_tokens - 1}
            return _build(
                transformers.Dinov2WithRegistersModel, _config("Dinov2WithRegistersConfig", **options), weight
            )
        options |= {"intermediate_size": tower.mlp_width, "vision_use_head": False}
        model = _build(transformers.SiglipVisionModel, _config("SiglipVisionConfig", **options), weight)
        model = getattr(model, "vision_model", model)
        model.embeddings.position_ids = torch.arange(self.shape.view_tokens, device=self._embeddings.device)[None]
        return model

    def predict(
        self, frames: Sequence[Array], token_ids: list[int], proprio: Array | None, quotas: Quotas | None
    ) -> Prediction:
        """Frames in, normalised actions out, with ADP if there are quotas. `proprio` is normalised too."""
        started_s = time.perf_counter()
        timer = StageTimer(self._embeddings.device)
        timer.start()
        images = [preprocess(frame, self.shape.image_size) for frame in frames]
        timer.end_stage("preprocessing")
        visual = self.encode_images(images)
        timer.end_stage("vision")
        kept = None if quotas is None else self.select_tokens(visual, token_ids, quotas)
        timer.end_stage("scoring")
        actions = self.act(visual, kept, token_ids, proprio)
        timer.end_stage("llm")
        host_actions = actions.cpu().numpy()
        host_kept = None if kept is None else kept.tolist()
        return Prediction(host_actions, host_kept, timer.stages_s(started_s))

    def encode_images(self, images: Sequence[Array]) -> Tensor:
        """Preprocessed views to visual tokens. As in OFT, they are normalised on the CPU."""
        views = []
        for image in images:
            features = []
            for model, tower in zip(self._towers, self.shape.towers, strict=True):
                pixels = (torch.from_numpy(image) / 255 - torch.tensor(tower.mean)) / torch.tensor(tower.std)
                pixels = pixels.permute(2, 0, 1)[None].contiguous().to(self._embeddings)
                states = [model.embeddings(pixels)]
                is_dino = tower.prefix_tokens > 0
                options = {} if is_dino else {"attention_mask": None}
                for block in next(model.encoder.children()):
                    states.append(block(states[-1], **options))
                features.append(states[tower.blocks][:, tower.prefix_tokens :])
            views.append(torch.cat(features, dim=2))
        x = self._linear("projector.fc1", torch.cat(views, dim=1))
        x = self._linear("projector.fc2", F.gelu(x))
        return self._linear("projector.fc3", F.gelu(x))

    def select_tokens(self, visual: Tensor, token_ids: list[int], quotas: Quotas) -> Tensor:
        """ADP as published: every text query against every visual key, in each head."""
        layer = self._llama.model.layers[0]
        q = layer.self_attn.q_proj(layer.input_layernorm(self._embed(token_ids)))
        k = layer.self_attn.k_proj(layer.input_layernorm(visual))
        q = q[0].unflatten(-1, (self.shape.heads, -1)).transpose(0, 1)
        k = k[0].unflatten(-1, (self.shape.heads, -1)).transpose(0, 1)
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).mean(dim=(0, 1)).view(len(quotas), -1)
        best = [scores[i].topk(quota).indices + i * self.shape.view_tokens for i, quota in enumerate(quotas)]
        return torch.cat(best).sort().values

    def act(self, visual: Tensor, kept: Tensor | None, token_ids: list[int], proprio: Array | None) -> Tensor:
        """The (8, 7) normalised actions."""
        text = self._embed(token_ids)
        parts = [text[:, :1], visual if kept is None else visual[:, kept]]
        if proprio is not None:
            hidden = F.gelu(self._linear(f"{PROPRIO}.fc1", torch.tensor(proprio[None]).to(visual)))
            parts.append(self._linear(f"{PROPRIO}.fc2", hidden)[:, None])
        parts.append(text[:, 1:-1])
        start = sum(part.shape[1] for part in parts) - 1
        parts += [text.new_zeros(1, ACTION_TOKENS, self.shape.width), text[:, -1:]]
        output = self._llama(inputs_embeds=torch.cat(parts, dim=1), output_hidden_states=True)
        x = output.hidden_states[-1][0, start : start + ACTION_TOKENS].reshape(-1, ACTION_VALUES * self.shape.width)

        head = f"{HEAD}.model"
        x = self._linear(f"{head}.fc1", self._norm(f"{head}.layer_norm1", x)).relu()
        for i in range(self.shape.head_blocks):
            block = f"{head}.mlp_resnet_blocks.{i}.ffn"
            x = x + self._linear(f"{block}.1", self._norm(f"{block}.0", x)).relu()
        return self._linear(f"{head}.fc2", self._norm(f"{head}.layer_norm2", x)).float()

    def _embed(self, token_ids: list[int]) -> Tensor:
        return self._embeddings[torch.tensor([token_ids], device=self._embeddings.device)]

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self._tensors[f"{name}.weight"], self._tensors[f"{name}.bias"])


def _config(name: str, **options: object) -> Any:
    return getattr(transformers, name)(attn_implementation="sdpa", **options)


def _build(model_class: Callable[[Any], nn.Module], config: Any, weight: Callable[[str, Tensor], Tensor]) -> Any:
    with torch.device("meta"):
        model = model_class(config)
    model.load_state_dict({name: weight(name, like) for name, like in model.state_dict().items()}, assign=True)
    return model.requires_grad_(False).eval()
