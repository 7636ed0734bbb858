"""Our four tasks, and how a name or an instruction chooses a task."""

import re
from functools import cache

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown
from adp_ros.plugins import TASKS
from adp_ros.sim import props
from adp_ros.sim.layout import Layout, cube_and_plate, everything
from adp_ros.sim.task import Task
from adp_ros.sim.world import FINGERS_RELEASED_RAD, World

AT_REST_M_S = 0.005
POT_UPRIGHT = 0.95  # the cosine of its tilt
# A wording of a task may differ from ours by these, and by nothing else.
IDLE_WORDS = {"the", "a", "please"}
SAME_WORDS = {"place": "put", "move": "put", "block": "cube", "clean": "wipe", "onto": "on", "into": "in"}


class SharedTableTask(Task):
    """With distractors the table holds everything, and a seed gives each of these tasks the same scene."""

    def layout(self, seed: int, distractors: bool) -> Layout:
        places = everything(seed)
        if distractors:
            return places
        return {name: place for name, place in places.items() if name in (self.target, self.goal)}


class PutInDish(SharedTableTask):
    within_m: float  # how far from the dish's middle the target may rest

    def succeeded(self, world: World) -> bool:
        """The target rests in its dish, released, and nothing else touches it."""
        offset_m = world.position_m(self.target) - world.position_m(self.goal)
        return bool(
            np.linalg.norm(offset_m[:2]) < self.within_m
            and world.speed_m_s(self.target) < AT_REST_M_S
            and world.touching(self.target) == {self.goal}
            and world.arm_state().fingers_rad.max() < FINGERS_RELEASED_RAD
        )


def _wordings(thing: str, colour: str, alias: str, where: str, dish: str, dish_colour: str) -> tuple[str, ...]:
    """The nth wording of every task has as many words: its length gives nothing away, and all four share a batch."""
    return (
        f"{thing} {where} {dish}",
        f"put {thing} {where}to the {dish}",
        f"place the {colour} {thing} {where} the {dish}",
        f"move the {colour} {alias} to the {dish_colour} {dish}",
        f"pick up the {thing} and place it {where} the {dish}",
        f"pick up the {colour} {thing} and put it {where} the {dish_colour} {dish}.",
    )


class PotOnPlate(PutInDish):
    instruction = "put the pot on the plate"
    paraphrases = _wordings("pot", "green", "pot", "on", "plate", "blue")
    target = "pot"
    goal = "plate"
    within_m = props.PLATE_RADIUS_M - props.POT_RADIUS_M

    def succeeded(self, world: World) -> bool:
        tilt_cosine = world.data.body("pot").xmat[8]
        return super().succeeded(world) and bool(tilt_cosine > POT_UPRIGHT)


class CarrotInPan(PutInDish):
    instruction = "put the carrot in the pan"
    paraphrases = _wordings("carrot", "orange", "carrot", "in", "pan", "turquoise")
    target = "carrot"
    goal = "pan"
    within_m = props.PAN_RADIUS_M - props.CARROT_RADIUS_M

    def succeeded(self, world: World) -> bool:
        height_m = world.position_m("carrot")[2] - world.position_m("pan")[2]
        is_below_rim = bool(height_m < props.CARROT_RADIUS_M + props.PAN_RIM_M / 2)
        return is_below_rim and super().succeeded(world)


class CubeOnPlate(PutInDish):
    instruction = "put the cube on the plate"
    paraphrases = _wordings("cube", "red", "block", "on", "plate", "blue")
    target = "cube"
    goal = "plate"
    within_m = props.PLATE_RADIUS_M - props.CUBE_SIDE_M / 2

    def layout(self, seed: int, distractors: bool) -> Layout:
        return everything(seed) if distractors else cube_and_plate(seed)


class WipeTable(SharedTableTask):
    instruction = "wipe the table with the sponge"
    paraphrases = (
        "wipe the table",
        "wipe up the purple stain",
        "clean the table with the yellow sponge",
        "move the yellow sponge over the purple stain",
        "pick up the sponge and wipe the table with it",
        "pick up the yellow sponge and drag it over the purple stain.",
    )
    target = "sponge"
    goal = "stain"

    def succeeded(self, world: World) -> bool:
        return not len(world.spots_m())

    def goal_m(self, world: World) -> Array:
        """The first spot that is left."""
        spots_m = world.spots_m()
        return spots_m[0] if len(spots_m) else super().goal_m(world)


def make_task(name: str) -> Task:
    """One of ours, or `FILE.py:Class`. This runs the code that is named, so the name must come from the user."""
    return _instance(TASKS.load(name))


@cache
def _instance(kind: type[Task]) -> Task:
    """One for each class, so that tasks can be compared."""
    task = kind()
    for attribute in ("instruction", "target", "goal"):
        if not isinstance(getattr(task, attribute, None), str):
            raise AdpError(f"The task {task.name} has no `{attribute}`. Set it in its class, as text.")
    for name in (task.target, task.goal):
        if name not in props.REST_Z_M:
            raise unknown(f"object in the task {task.name}:", name, props.REST_Z_M)
    return task


OUR_TASKS = {name: make_task(name) for name in TASKS.ours}
POT = OUR_TASKS["pot"]
CARROT = OUR_TASKS["carrot"]
CUBE = OUR_TASKS["cube"]
WIPE = OUR_TASKS["wipe"]


def known_task(instruction: str) -> Task | None:
    """The task that these words ask for. Naming its objects is not enough: the cube may be wanted off the plate."""
    for task in OUR_TASKS.values():
        wordings = (task.instruction, *task.paraphrases)
        if _gist(instruction) in map(_gist, wordings):
            return task
    return None


def meant_by(instruction: str | None) -> Task:
    """The task to lay the table for: the one whose object an instruction names first, else the cube."""
    by_word = {task.target: task for task in OUR_TASKS.values()}
    by_word |= {"wipe": WIPE, "clean": WIPE, "stain": WIPE, "block": CUBE}
    for word in _words(instruction):
        if word in by_word:
            return by_word[word]
    return CUBE


def chosen_task(name: str | None, instruction: str | None) -> Task:
    """For the settings `task` and `instruction`."""
    return make_task(name) if name else meant_by(instruction)


def is_scorable(name: str | None, instruction: str | None) -> bool:
    """Whether `chosen_task` can judge what was asked. A user who names the task vouches for the words."""
    return bool(name or not instruction or known_task(instruction))


def performed_for(instruction: str | None, name: str | None = None) -> Task:
    """What the scripted operator does, which must not contradict the words that its episodes are stored under."""
    task = chosen_task(name, instruction)
    objects_named = props.REST_Z_M.keys() & _words(instruction)
    if is_scorable(name, instruction) and objects_named <= {task.target, task.goal, *_words(task.instruction)}:
        return task
    possible = [task] if name else OUR_TASKS.values()
    known = "; ".join(other.instruction for other in possible)
    raise AdpError(f"The script cannot do '{instruction}'. It can: {known}.")


def _gist(text: str) -> list[str]:
    return [SAME_WORDS.get(word, word) for word in _words(text) if word not in IDLE_WORDS]


def _words(text: str | None) -> list[str]:
    return re.findall(r"\w+", (text or "").lower())
