"""A pruning method with a memory: it keeps the tokens that have changed most since Llama last saw them.

Try it with: adp bench --pruning examples/pruning_method.py:MostChanged
"""

import torch
from torch import Tensor

from adp_ros.policy.model import Model
from adp_ros.policy.pruning import PruningCall, PruningMethod


class MostChanged(PruningMethod):
    static_shapes = True  # the state is one tensor of a fixed size, so a GPU can replay the method in a CUDA graph

    def start(self, model: Model, views: int, seed: int) -> None:
        tokens = views * model.shape.view_tokens
        self.last_seen = torch.zeros(tokens, model.shape.width, device=model.device)

    def select(self, call: PruningCall) -> Tensor:
        change = (call.visual.float() - self.last_seen).norm(dim=-1)
        return call.best(change)

    def observe(self, call: PruningCall, kept: Tensor | None) -> None:
        if kept is None:  # a full call, in which Llama saw every token
            self.last_seen.copy_(call.visual)
        else:
            self.last_seen[kept] = call.visual[kept].float()
