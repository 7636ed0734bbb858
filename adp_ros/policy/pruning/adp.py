"""ADP's choice of visual tokens (Pei et al., arXiv 2509.22093)."""

from torch import Tensor

from adp_ros.policy.pruning import PruningCall, PruningMethod


class Adp(PruningMethod):
    """Keeps the tokens that the instruction attends to most in Llama's first layer."""

    static_shapes = True

    def select(self, call: PruningCall) -> Tensor:
        return call.best(call.text_scores())
