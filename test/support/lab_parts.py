"""A lab's gate and pruning method whose work can be read from the results. Both notice state that is carried over."""

import torch

from adp_ros.control import Gate
from adp_ros.policy.pruning import PruningMethod


class AfterOneWindow(Gate):
    windows = 0  # which no reset clears

    def observe(self, commanded, measured):
        self.windows += 1
        self.prune = True
        self.reason = f"window_{self.windows}"


class KeepsOne(PruningMethod):
    has_pruned = False

    def select(self, call):
        self.has_pruned = True
        return torch.tensor([0])

    def observe(self, call, kept):
        assert kept is not None or not self.has_pruned, "an earlier episode's state"
