"""The expert as a demonstrator: each episode has its own pace and an unsteady hand, as a person's would."""

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.sim import expert
from adp_ros.sim.task import Task
from adp_ros.sim.tasks import CUBE
from adp_ros.sim.world import World

PACE = (0.85, 1.15)
DRIFT = np.array([0.025, 0.025, 0.012, 0.04, 0.04, 0.04])  # the largest standard deviation, in m/s and rad/s
UNSTEADINESS = (0.2, 1)  # an episode's share of that
DRIFT_KEPT = 0.85  # from one step to the next
CAREFUL_SHARE = 0.3  # of the drift, which is left where the expert slows down


class ScriptedOperator:
    def __init__(self, seed: int, task: Task = CUBE) -> None:
        self._task = task
        self._rng = np.random.default_rng([seed, 1])  # not the stream that places the objects
        self._pace = self._rng.uniform(*PACE)
        self._spread = self._rng.uniform(*UNSTEADINESS) * DRIFT
        self._drift: Array = np.zeros(6)

    def act(self, world: World) -> Array:
        """A base-frame twist and the gripper (1 open), for the next 0.1 s."""
        action = expert.plan(world, self._task)[0]
        fresh = np.sqrt(1 - DRIFT_KEPT**2) * self._spread * self._rng.standard_normal(6)
        self._drift = DRIFT_KEPT * self._drift + fresh
        haste = max(float(np.linalg.norm(action[:3])) / expert.SPEED_M_S, CAREFUL_SHARE)
        return np.append(self._pace * action[:6] + haste * self._drift, action[6])
