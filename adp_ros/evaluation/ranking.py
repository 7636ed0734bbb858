"""Other ways to choose the kept tokens, for the ablations alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from adp_ros.errors import AdpError
from adp_ros.policy import pruning
from adp_ros.policy.llama import Layer, rotary_table
from adp_ros.policy.model import Model, Prompt
from adp_ros.policy.shape import ACTION_TOKENS


@contextmanager
def ranked(model: Model, ranking: str, layer: int, seed: int) -> Iterator[None]:
    """Score by `layer`'s Q and K, after an unpruned pass up to it. Only the plain path sees the change."""
    if layer >= model.shape.layers:
        raise AdpError(
            f"This model has {model.shape.layers} layers, so layer {layer} cannot score. Choose a lower one."
        )
    generator, inputs = torch.Generator().manual_seed(seed), list[Any]()

    def select_tokens(visual: Tensor, prompt: Prompt, quotas: pruning.Quotas | None) -> Tensor | None:
        if quotas is None:
            return None
        if ranking == "random":
            return pruning.select(torch.rand(visual.shape[:2], generator=generator).to(visual.device), quotas)
        vector = prompt.score_vector
        if layer:
            visual, vector = _at_layer(model, layer, visual, prompt, inputs[2])
        scores = pruning.scores(visual, vector, model.shape.norm_eps)
        return pruning.select(-scores if ranking == "reversed" else scores, quotas)

    with model.register_forward_pre_hook(lambda _, arguments: inputs.__setitem__(slice(None), arguments)):
        if (ranking, layer) != ("top", 0):
            vars(model)["select_tokens"] = select_tokens
        try:
            yield
        finally:
            vars(model).pop("select_tokens", None)


def _at_layer(
    model: Model, depth: int, visual: Tensor, prompt: Prompt, proprio: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The visual tokens as they enter that layer, and the score vector of the text as it does."""
    x = model.sequence(visual, None, prompt, proprio)
    table = rotary_table(model.shape, x.shape[1], x.device)
    *before, scorer = model.llama.layers[: depth + 1]
    for layer in before:
        x = layer(x, table)
    assert isinstance(scorer, Layer)
    text = torch.cat([x[:, :1], x[:, -prompt.rest.shape[1] : -ACTION_TOKENS - 1], x[:, -1:]], dim=1)
    return x[:, 1 : 1 + visual.shape[1]], pruning.score_vector(scorer, text)
