"""What a simulated task is: what is asked, where the objects start, and what counts as done."""

from abc import ABC, abstractmethod

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.errors import unknown
from adp_ros.plugins import TASKS
from adp_ros.sim import props
from adp_ros.sim.layout import FOOTPRINTS, HAND_X_M, Layout, free_places_m
from adp_ros.sim.world import World

TIME_LIMIT_S = 30.0
DISPLACEMENT_M = 0.12
LOW_TOOL_Z_M = 0.1  # below this, the fingers are down among the objects
HAND_ROOM_M = (HAND_X_M + 0.03, 0.06)  # round the tool, along x and y


class Task(ABC):
    """Derive from this, and name your class as `task:=FILE.py:Class`. examples/centred_cube.py shows how.

    A task is made with no arguments and keeps no state, so that a seed gives the same episode in any process.
    Its objects are those of sim/props.py: cube, plate, pot, carrot, pan, sponge and stain.
    """

    instruction: str  # what the policy is told, unless the user gives other words
    target: str  # the object that is picked up
    goal: str  # the object that it is taken to
    paraphrases: tuple[str, ...] = ()  # other wordings, for training

    @abstractmethod
    def layout(self, seed: int, distractors: bool) -> Layout:
        """Where each object starts: its xy in the base frame in metres, and its yaw in radians.

        Objects that are left out are not on the table. `distractors` asks for others besides the target and the goal.
        """

    @abstractmethod
    def succeeded(self, world: World) -> bool:
        """Asked many times a second. The first yes ends the episode."""

    @property
    def name(self) -> str:
        """For results and file names: our name for it, or else the name of its class."""
        kind = type(self)
        our_names = {reference: name for name, reference in TASKS.ours.items()}
        return our_names.get(f"{kind.__module__}:{kind.__name__}", kind.__name__)

    def arrange(self, world: World, seed: int, distractors: bool = False) -> None:
        """Lay the table."""
        places = self.layout(seed, distractors)
        world.clear_table()
        for name, (xy_m, yaw_rad) in places.items():
            if name not in props.REST_Z_M:
                raise unknown(f"object in the layout of {self.name}:", name, props.REST_Z_M)
            world.place(name, np.array([*xy_m, props.REST_Z_M[name]]), yaw_rad)

    def displace(self, world: World, seed: int) -> float:
        """Move the target to the free place that is most nearly DISPLACEMENT_M away. Returns how far it went."""
        rng = np.random.default_rng([seed, 2])
        from_m = world.position_m(self.target)[:2]
        others_m = {name: world.position_m(name)[:2] for name in props.REST_Z_M if name != self.target}
        free_m = free_places_m(self.target, others_m, rng, tries=4096, all_workable=False)
        tool_m = world.arm_state().pose[:3]
        if tool_m[2] < LOW_TOOL_Z_M:
            clear_of_hand = (np.abs(free_m - tool_m[:2]) > HAND_ROOM_M).any(axis=1)
            free_m = free_m[clear_of_hand]
        if not len(free_m):
            return 0.0
        distances_m = np.linalg.norm(free_m - from_m, axis=1)
        best = np.abs(distances_m - DISPLACEMENT_M).argmin()
        yaw_rad = rng.uniform(-1, 1) * FOOTPRINTS[self.target].max_yaw_rad
        world.place(self.target, np.array([*free_m[best], props.REST_Z_M[self.target]]), yaw_rad)
        return float(distances_m[best])

    def goal_m(self, world: World) -> Array:
        """Where the target is to go next."""
        return world.position_m(self.goal)
