"""Hold a data set's actions against the motion of its state, which shows whether they mean what is said."""

from typing import NamedTuple

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.limits import too_fast_to_believe
from adp_ros.control.poses import Array, lengths
from adp_ros.datasets.grid import differences
from adp_ros.datasets.meaning import Rows, state_poses, wanted_moves

WINDOW_S = 0.5  # over which motion is summed, so that noise cancels; also the longest delay of an arm
# In a window, in m and rad. Less may be an arm's own wobble, so it counts only if it follows the actions.
SURE_TRAVEL = (0.005, 0.05)
NOISE_SHARE = 0.2  # of that: less says nothing
MIN_COSINE = 0.6
CLEAR_COSINE = 0.8
MAX_GAIN = 2.5  # or that much less
TARGET_NEARNESS = 0.25  # of the state's own size
NEVER_SLOWER_M_S = 0.15  # A tool slows down somewhere in a data set. Its distance from the base does not.


class Agreement(NamedTuple):
    cosine: float  # 1 if the arm always went the way that it was told
    gain: float  # how far it went, over how far it was told to go


def compare(episodes: list[Rows], space: ActionSpace) -> tuple[Agreement | None, Agreement | None]:
    """For travel and for turning. None where the state has no pose, or hardly moves."""
    wanted = []
    measured = []
    for rows in episodes:
        poses = state_poses(rows, space)
        if poses is not None and len(poses) > 1:
            wanted.append(wanted_moves(rows, space)[:-1])
            measured.append(differences(poses))
    window = max(round(WINDOW_S * episodes[0].rate_hz), 1)
    if sum(len(moves) for moves in wanted) <= 2 * window:
        return None, None
    told = _window_sums(np.vstack(wanted), window)
    went = _window_sums(np.vstack(measured), window)
    linear = _agreement(told[:, :3], went[:, :3], window, SURE_TRAVEL[0])
    angular = _agreement(told[:, 3:], went[:, 3:], window, SURE_TRAVEL[1])
    return linear, angular


def objection(episodes: list[Rows], space: ActionSpace) -> str:
    """Why the numbers cannot mean what the action space says. Empty if they can."""
    kind = space.data.actions
    if kind in ("twist", "step") and look_like_targets(episodes):
        return f"Its actions are all but equal to its state, so they are target poses, not {kind}s."

    linear, angular = compare(episodes, space)
    for agreement, motion in ((linear, "travel"), (angular, "turning")):
        if agreement is None:
            continue
        if agreement.cosine < MIN_COSINE:
            return (
                f"The state's {motion} does not follow the actions (cosine {agreement.cosine:.2f}). "
                "Correct the frame, or what `data:` says of the actions and the state."
            )
        # LIBERO's actions pull a spring, so its arm covers only a part of each.
        if space.made_for != "libero" and not 1 / MAX_GAIN < agreement.gain < MAX_GAIN:
            return f"The state's {motion} is {agreement.gain:.2g} times what the actions ask for. Correct its units."

    if space.made_for == "libero":
        return ""
    twists = np.vstack([wanted_moves(rows, space) * rows.rate_hz for rows in episodes])
    if linear is None and kind != "target" and lengths(twists)[:, 0].min() > NEVER_SLOWER_M_S:
        return "By this action space the tool never slows down, so the actions are target poses, or in other units."
    # A faster arm than ours has its peaks, which are believed once the state bears the units out.
    judged = np.quantile(np.abs(twists), 0.9, axis=0) if linear else twists
    if too_fast_to_believe(judged):
        return "By this action space, it is far faster than the arm can be. Correct its units."
    return ""


def look_like_targets(episodes: list[Rows]) -> bool:
    actions = np.vstack([rows.actions[:, :3] for rows in episodes])
    states = np.vstack([rows.state[:, :3] for rows in episodes])
    if states.shape != actions.shape:
        return False
    distance = np.median(np.linalg.norm(actions - states, axis=1))
    return bool(distance < TARGET_NEARNESS * np.median(np.linalg.norm(states, axis=1)))


def _window_sums(moves: Array, window: int) -> Array:
    path = np.vstack([np.zeros(6), moves.cumsum(axis=0)])
    return path[window:] - path[:-window]


def _agreement(told: Array, went: Array, max_delay: int, sure_travel: float) -> Agreement | None:
    """At the delay that fits best."""
    travel = np.sqrt((went**2).sum(axis=1).mean())
    if travel < NOISE_SHARE * sure_travel:
        return None
    found = []
    for delay in range(max_delay + 1):
        cause = told[: len(told) - delay].ravel()
        effect = went[delay:].ravel()
        size = np.linalg.norm(cause) * np.linalg.norm(effect)
        if size > 0:
            found.append(Agreement(float(cause @ effect / size), float(cause @ effect / (cause @ cause))))
    best = max(found, default=Agreement(0.0, 0.0))
    return best if travel >= sure_travel or best.cosine >= CLEAR_COSINE else None
