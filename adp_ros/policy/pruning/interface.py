"""What a pruning method is given, and what it must answer. examples/pruning_method.py is a whole one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from adp_ros.policy.llama import rotary_table
from adp_ros.policy.pruning import tokens
from adp_ros.policy.shape import Shape

if TYPE_CHECKING:
    from adp_ros.policy.model import Model, Prompt


@dataclass(frozen=True)
class PruningCall:
    """One call of the policy, between the vision towers and Llama. Read its tensors, but never change them."""

    model: "Model"
    visual: Tensor  # (tokens, width): the views one after another, each row by row
    prompt: "Prompt"
    proprio: Tensor | None  # (1, values), normalised
    quotas: tokens.Quotas  # how many tokens each view may keep; in a full call, all of them

    def text_scores(self) -> Tensor:
        """(tokens,): how much the instruction attends to each token in Llama's first layer. ADP ranks by this."""
        return tokens.scores(self.visual[None], self.prompt.score_vector, self.model.shape.norm_eps)[0]

    def best(self, scores: Tensor) -> Tensor:
        """The indices of the tokens with the highest of these (tokens,) scores, up to each view's quota."""
        return tokens.select(scores, self.quotas)

    def rows_in_place(self, kept: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Llama's input with only the kept visual tokens, each row's unpruned position, and its rotary entry."""
        x = self.model.sequence(self.visual[None], None, self.prompt, self.proprio)
        length = x.shape[1]
        rows = torch.arange(length, device=x.device)
        table = rotary_table(self.model.shape, length, x.device)
        if kept is None:
            return x, rows, table
        after_visual = 1 + len(self.visual)
        rows = torch.cat([rows[:1], 1 + kept, rows[after_visual:]])
        return x[:, rows], rows, table[rows]


class PruningMethod(ABC):
    """Chooses the visual tokens that enter Llama in a pruned call. The gate decides which calls are pruned.

    Each session makes its own object, with no arguments, and a new one for each episode or instruction.
    So keep what you remember in attributes of `self`, never of the class or the module.

    With `static_shapes = True`, a GPU records the method once in a CUDA graph, and then replays its tensor
    operations without running its Python. That is much faster, and has three rules:
    - Each attribute is a tensor on `model.device`, which `start` makes and whose shape and dtype stay, or a constant.
    - `select` returns exactly `sum(call.quotas)` indices.
    - Nothing is drawn at random or read from a tensor into Python, as `.item()` and `if tensor:` do.
    """

    static_shapes: ClassVar[bool] = False
    extra_layers: ClassVar[int] = 0  # of Llama, which `select` runs on the unpruned sequence; for the count of FLOPs

    def start(self, model: "Model", views: int, seed: int) -> None:  # noqa: B027
        """Set up the state, before the first call. That call may be a pruned one."""

    @abstractmethod
    def select(self, call: PruningCall) -> Tensor:
        """In a pruned call: an int64 vector of distinct indices into `call.visual`, at most `sum(call.quotas)`."""

    def run_llm(self, call: PruningCall, kept: Tensor | None) -> Tensor:
        """The 56 states that the head reads. As in ADP, the other tokens are dropped, and the rows counted anew."""
        kept_batch = None if kept is None else kept[None]
        return call.model.run_llm(call.visual[None], kept_batch, call.prompt, call.proprio)

    def llm_flops(self, shape: Shape, rows: int, full_length: int) -> int:
        """Of a pruned call that ran Llama on `rows` of the sequence's rows."""
        return shape.llm_flops(rows) + shape.llm_flops(full_length) * self.extra_layers // shape.layers

    def observe(self, call: PruningCall, kept: Tensor | None) -> None:  # noqa: B027
        """Update the state, at the end of every call. `kept` is None in a full one."""
