"""Chunks of actions, and which part of them is due when."""

from dataclasses import dataclass

import numpy as np

from adp_ros.control.poses import Array

CHUNK_STEPS = 8
ACTION_VALUES = 7  # a twist, then the gripper


@dataclass(frozen=True)
class Chunk:
    """Step j covers [stamp_s + j step_s, stamp_s + (j + 1) step_s)."""

    stamp_s: float  # when its frame was captured
    step_s: float
    actions: Array  # (8, 7): the tool's twist in the base frame, then the gripper (0 closed, 1 open)

    @property
    def end_s(self) -> float:
        return self.stamp_s + CHUNK_STEPS * self.step_s


def action_due(chunks: list[Chunk], now_s: float, blend: str) -> Array | None:
    """The action for this moment from chunks in stamp order, or None if none covers it.

    `mean` halves a chunk's weight for each newer one, which smooths the seams and still follows the newest.
    """
    due = []
    for chunk in chunks:
        step = int((now_s - chunk.stamp_s) // chunk.step_s)
        if 0 <= step < CHUNK_STEPS:
            due.append(chunk.actions[step])
    if not due:
        return None
    if blend == "newest":
        return np.array(due[-1])
    weights = 2.0 ** np.arange(len(due))
    return np.array(weights @ due / weights.sum())
