"""ADP's choice of visual tokens (Pei et al., arXiv 2509.22093)."""

from torch import Tensor

from adp_ros.policy.pruning import PruningCall, PruningMethod


class Adp(PruningMethod):
    """Keeps the tokens that the instruction attends to most in Llama's first layer."""

    static_shapes = True

    def select(self, call: PruningCall) -> Tensor:
        return call.best(call.text_scores())


class AdpInPlace(Adp):
    """ADP's tokens, at the positions that they had before the others were dropped."""

    def run_llm(self, call: PruningCall, kept: Tensor | None) -> Tensor:
        x, _, table = call.rows_in_place(kept)
        return call.model.llama(x, table)
