"""One run of calls to a policy: an episode, or one client's requests."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike

from adp_ros.control.poses import Array
from adp_ros.policy.pruning import PruningMethod
from adp_ros.policy.pruning.checks import check_no_shared_state

if TYPE_CHECKING:
    from adp_ros.policy.policy import Policy, Prediction


class Session:
    """Holds what a pruning method remembers between calls. Sessions share weights and graphs, but never that state."""

    def __init__(self, policy: "Policy", method_class: type[PruningMethod], seed: int) -> None:
        check_no_shared_state(method_class)
        self._policy = policy
        self._method_class = method_class
        self._seed = seed
        self._method: PruningMethod | None = None
        self._instruction = ""
        self._views = 0

    @torch.inference_mode()
    def predict(
        self,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: ArrayLike | None = None,
        keep: float = 1.0,
        view_weights: Sequence[float] | None = None,
        center_crop: bool = True,
    ) -> "Prediction":
        """As `Policy.predict`. A new instruction or number of views starts the pruning method afresh."""
        self._policy.check_inputs(images, instruction)
        if self._method is None or instruction != self._instruction or len(images) != self._views:
            method = self._method_class()
            method.start(self._policy.model, len(images), self._seed)
            self._method = method
            self._instruction = instruction
            self._views = len(images)
        return self._policy.predict_with(self._method, images, instruction, proprio, keep, view_weights, center_crop)

    def reset(self) -> None:
        """Forget all earlier calls."""
        self._method = None

    def warm_up(
        self,
        instruction: str,
        keeps: Sequence[float],
        frame_size: tuple[int, int] = (480, 640),
        views: int | None = None,
    ) -> float:
        """Run each token count once, so that no later call pays for the first. Returns the slowest call's seconds.

        `frame_size` is the height and width. Without `views` or an action space, both one view and two are run.
        The session's own state is left as it was.
        """
        space = self._policy.action_space
        proprio_values = self._policy.shape.proprio_values
        proprio = np.zeros(proprio_values) if proprio_values else None
        view_counts = [1, 2]
        view_weights = None
        center_crop = True
        if space:
            view_counts = [len(space.views)]
            view_weights = space.view_weights
            center_crop = space.center_crop
            if space.proprio == "none":
                proprio = None
        if views is not None:
            view_counts = [views]

        frame = np.random.default_rng(0).integers(256, size=(*frame_size, 3), dtype=np.uint8)
        scratch = Session(self._policy, self._method_class, self._seed)
        slowest_s = 0.0
        for view_count in view_counts:
            images = [frame] * view_count
            for keep in keeps:
                prediction = scratch.predict(images, instruction, proprio, keep, view_weights, center_crop)
                slowest_s = max(slowest_s, sum(prediction.stages_s.values()))
        return slowest_s
