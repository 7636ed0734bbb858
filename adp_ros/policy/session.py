"""One run of calls to a policy: an episode, or one client's requests."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from adp_ros.control.poses import Array

if TYPE_CHECKING:
    from adp_ros.policy.policy import Policy, Prediction


class Session:
    """Holds what a pruning method remembers between calls. Sessions share the weights, and never each other's state."""

    def __init__(self, policy: "Policy") -> None:
        self._policy = policy

    def predict(
        self,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: ArrayLike | None = None,
        keep: float = 1.0,
        view_weights: Sequence[float] | None = None,
        center_crop: bool = True,
    ) -> "Prediction":
        return self._policy.predict(images, instruction, proprio, keep, view_weights, center_crop)

    def reset(self) -> None:
        """Forget all earlier calls."""

    def warm_up(self, instruction: str, keeps: Sequence[float], frame_size: tuple[int, int] = (480, 640)) -> float:
        """Run each token count once, so that no later call pays for the first. Returns the slowest's seconds."""
        space = self._policy.action_space
        values = self._policy.shape.proprio_values
        proprio = np.zeros(values) if values and not (space and space.proprio == "none") else None
        weights, crop = (space.view_weights, space.center_crop) if space else (None, True)
        frame = np.random.default_rng(0).integers(256, size=(*frame_size, 3), dtype=np.uint8)
        times_s = []
        for keep in keeps:
            for views in [len(space.views)] if space else (1, 2):
                prediction = self.predict([frame] * views, instruction, proprio, keep, weights, crop)
                times_s.append(sum(prediction.stages_s.values()))
        self.reset()
        return max(times_s)
