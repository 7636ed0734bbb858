"""One layer's share of what reuse remembers. With it, the layer can run on only some of the rows."""

from typing import NamedTuple

from torch import Tensor

TINY_SQUARE = 1e-12  # so that a value that did not move has a finite weight


class LayerStore(NamedTuple):
    rows: Tensor  # the positions of the rows that run
    keys: Tensor  # (1, heads, length, head width), for the whole sequence
    values: Tensor
    queries: Tensor  # (1, heads, 56, head width), of the read-out rows; written for the caller
    is_visual: Tensor | None  # (length, 1), as 1 or 0; None if every row runs

    def update(self, read_out_queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Take those of the rows that run, and return the keys and values of the whole sequence."""
        if self.is_visual is not None:
            self.values.add_(self._drift(values, self.is_visual) * self.is_visual)
        self.queries.copy_(read_out_queries)
        return self.keys.index_copy_(2, self.rows, keys), self.values.index_copy_(2, self.rows, values)

    def _drift(self, values: Tensor, is_visual: Tensor) -> Tensor:
        """How the values of the visual tokens that do not run have probably moved.

        Every token attends to the arm's state and to the others, so they all drift together. The fresh tokens that
        moved least show that drift best, since little of their change comes from their own pixels.
        """
        moves = (values - self.values[:, :, self.rows]).float()
        weights = is_visual[self.rows] / (moves.square().sum(dim=(1, 3), keepdim=True) + TINY_SQUARE)
        drift = (moves * weights).sum(dim=2, keepdim=True) / weights.sum()
        return drift.to(values.dtype)
