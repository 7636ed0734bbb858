"""The paper's other rankings, against which the ablations measure ADP's."""

from typing import ClassVar

import torch
from torch import Tensor

from adp_ros.errors import AdpError
from adp_ros.policy.llama import Layer, rotary_table
from adp_ros.policy.model import Model
from adp_ros.policy.pruning import PruningCall, PruningMethod, score_vector, scores
from adp_ros.policy.shape import ACTION_TOKENS


class Random(PruningMethod):
    """Draws on the CPU, so that a seed gives the same tokens on every device."""

    def start(self, model: Model, views: int, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def select(self, call: PruningCall) -> Tensor:
        draws = torch.rand(len(call.visual), generator=self._generator)
        return call.best(draws.to(call.visual.device))


class Reversed(PruningMethod):
    """Keeps the tokens that ADP ranks lowest."""

    static_shapes = True

    def select(self, call: PruningCall) -> Tensor:
        return call.best(-call.text_scores())


class DeeperLayer(PruningMethod):
    """ADP's score, from the Q and K of the layer that follows `extra_layers` unpruned ones."""

    static_shapes = True
    extra_layers: ClassVar[int]

    def start(self, model: Model, views: int, seed: int) -> None:
        if self.extra_layers >= model.shape.layers:
            raise AdpError(
                f"This model has {model.shape.layers} layers, so layer {self.extra_layers} cannot score. "
                "Choose a lower one."
            )

    def select(self, call: PruningCall) -> Tensor:
        model = call.model
        x = model.sequence(call.visual[None], None, call.prompt, call.proprio)
        table = rotary_table(model.shape, x.shape[1], x.device)
        for depth in range(self.extra_layers):
            x = model.llama.layers[depth](x, table)
        scoring_layer = model.llama.layers[self.extra_layers]
        assert isinstance(scoring_layer, Layer)

        visual = x[:, 1 : 1 + len(call.visual)]
        words = x[:, -call.prompt.rest.shape[1] : -ACTION_TOKENS - 1]
        text = torch.cat([x[:, :1], words, x[:, -1:]], dim=1)  # with BOS and the stop token, as in the first layer
        token_scores = scores(visual, score_vector(scoring_layer, text), model.shape.norm_eps)
        return call.best(token_scores[0])


class Layer1(DeeperLayer):
    extra_layers = 1


class Layer2(DeeperLayer):
    extra_layers = 2


class Layer3(DeeperLayer):
    extra_layers = 3


class Layer4(DeeperLayer):
    extra_layers = 4
