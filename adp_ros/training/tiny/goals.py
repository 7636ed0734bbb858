"""The label that the tiny policy's auxiliary losses need: where the tool has to grip, and where to let go."""

import numpy as np

from adp_ros.training.samples import LABEL

GOALS = 2
LABEL_WITH_GOALS = np.dtype(
    [
        ("proprio", LABEL["proprio"]),
        ("actions", LABEL["actions"]),
        ("goals_m", np.float32, (GOALS, 3)),  # in the base frame, or NaN: a training target, never an input
        ("task", LABEL["task"]),
        ("held_out", LABEL["held_out"]),
    ]
)
