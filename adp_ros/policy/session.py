"""One run of calls to a policy: an episode, or one client's requests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike

from adp_ros.control.poses import Array
from adp_ros.policy.pruning import PruningMethod, view_quotas
from adp_ros.policy.pruning.checks import check_no_shared_state
from adp_ros.policy.pruning.refresh import RefreshRule
from adp_ros.policy.pruning.reuse import Reuse

if TYPE_CHECKING:
    from adp_ros.policy.policy import Policy, Prediction

UNSTAMPED_STEP_S = 0.1  # between calls that bring no stamp


class Session:
    """Holds what a pruning method remembers between calls. Sessions share weights and graphs, but never that state."""

    def __init__(self, policy: "Policy", method_class: type[PruningMethod], seed: int) -> None:
        check_no_shared_state(method_class)
        self._policy = policy
        self._method_class = method_class
        self._seed = seed
        self._method: PruningMethod | None = None
        self._started_for: tuple[str, int, bool] | None = None  # the instruction, the views, and whether proprio came
        self._refresh_rule = RefreshRule()

    @torch.inference_mode()
    def predict(
        self,
        images: Sequence[Array | bytes],
        instruction: str,
        proprio: ArrayLike | None = None,
        keep: float = 1.0,
        view_weights: Sequence[float] | None = None,
        center_crop: bool = True,
        stamp_s: float | None = None,
    ) -> "Prediction":
        """As `Policy.predict`. A new instruction or number of views starts the pruning method afresh.

        `stamp_s` is the frames' time on any one clock, from which reuse learns the age of its store.
        """
        policy = self._policy
        policy.check_inputs(images, instruction)
        inputs = (instruction, len(images), proprio is not None)
        if self._method is None or inputs != self._started_for:
            self._method = self._start_method(*inputs)
            self._started_for = inputs
            self._refresh_rule = RefreshRule()
        method = self._method
        if not isinstance(method, Reuse):
            return policy.predict_with(method, images, instruction, proprio, keep, view_weights, center_crop)

        if stamp_s is None:
            stamp_s = self._refresh_rule.last_call_s + UNSTAMPED_STEP_S
        wants_pruning = view_quotas(keep, len(images), policy.shape.view_tokens, view_weights) is not None
        refresh = self._refresh_rule.reason(stamp_s) if wants_pruning else None
        if refresh:
            keep = 1.0
        self._method = None  # a call that fails may leave the store half written
        prediction = policy.predict_with(method, images, instruction, proprio, keep, view_weights, center_crop)
        self._method = method
        self._refresh_rule.called(stamp_s, prediction.kept is None, float(method.change_left))
        return replace(prediction, refresh=refresh)

    def _start_method(self, instruction: str, views: int, has_proprio: bool) -> PruningMethod:
        model = self._policy.model
        method = self._method_class()
        method.start(model, views, self._seed)
        if isinstance(method, Reuse):
            method.make_room(model, self._policy.sequence_length(instruction, views, has_proprio))
        return method

    def reset(self) -> None:
        """Forget all earlier calls."""
        self._method = None

    @torch.inference_mode()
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

        rng = np.random.default_rng(0)
        slowest_s = 0.0
        for view_count in view_counts:
            method = self._start_method(instruction, view_count, proprio is not None)
            for keep in keeps:
                # A new frame each time, or the self-check could not tell a stored token from a fresh one.
                images = [rng.integers(256, size=(*frame_size, 3), dtype=np.uint8)] * view_count
                self._policy.check_inputs(images, instruction)
                call = (images, instruction, proprio, keep, view_weights, center_crop)
                prediction = self._policy.predict_with(method, *call)
                slowest_s = max(slowest_s, sum(prediction.stages_s.values()))
        return slowest_s
