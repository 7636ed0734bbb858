"""Where things start: in the camera's view, within reach, and with room for the open fingers."""

from typing import NamedTuple

import numpy as np

from adp_ros.control.poses import Array

PAIR_AREA_M = np.array([[-0.2, -0.62], [0.2, -0.42]])  # opposite corners, in xy
PAIR_SEPARATION_M = 0.22  # leaves room for an open finger between the cube and the plate
SEEN_X_M = 0.275
REACHED_Y_M = (-0.64, -0.36)
HAND_X_M = 0.1  # the fingers open along x
GAP_M = 0.015
FLAT = ("plate", "stain")  # the fingertips pass over these


class Footprint(NamedTuple):
    half_x_m: float
    half_y_m: float
    max_yaw_rad: float  # the hand does not turn, so a long thing lies roughly across the fingers


FOOTPRINTS = {  # the largest first, while there is still room
    "pan": Footprint(0.072, 0.08, 0.0),
    "plate": Footprint(0.07, 0.07, 0.0),
    "stain": Footprint(0.06, 0.035, 0.0),
    "sponge": Footprint(0.03, 0.04, 0.3),
    "carrot": Footprint(0.025, 0.04, 0.4),
    "pot": Footprint(0.025, 0.03, 0.4),
    "cube": Footprint(0.028, 0.028, np.pi),
}

Layout = dict[str, tuple[Array, float]]  # each thing's xy in metres, and its yaw in radians


def cube_and_plate(seed: int) -> Layout:
    rng = np.random.default_rng(seed)
    while True:
        cube_xy_m, plate_xy_m = rng.uniform(PAIR_AREA_M[0], PAIR_AREA_M[1], size=(2, 2))
        if np.linalg.norm(cube_xy_m - plate_xy_m) >= PAIR_SEPARATION_M:
            return {"cube": (cube_xy_m, rng.uniform(-np.pi, np.pi)), "plate": (plate_xy_m, 0.0)}


def everything(seed: int) -> Layout:
    rng = np.random.default_rng(seed)
    taken_m: dict[str, Array] = {}
    while len(taken_m) < len(FOOTPRINTS):
        name = list(FOOTPRINTS)[len(taken_m)]
        free_m = free_places_m(name, taken_m, rng, tries=64)
        if len(free_m):
            taken_m[name] = free_m[0]
        else:  # the earlier ones left no room, so start again
            taken_m = {}
    return {name: (xy_m, rng.uniform(-1, 1) * FOOTPRINTS[name].max_yaw_rad) for name, xy_m in taken_m.items()}


def free_places_m(
    name: str, taken_m: dict[str, Array], rng: np.random.Generator, tries: int, all_workable: bool = True
) -> Array:
    """Those of some random places where the hand can work on this thing, and with `all_workable` on the others."""
    own = FOOTPRINTS[name]
    limit_x_m = SEEN_X_M - own.half_x_m
    places_m = rng.uniform([-limit_x_m, REACHED_Y_M[0]], [limit_x_m, REACHED_Y_M[1]], (tries, 2))
    for other_name, xy_m in taken_m.items():
        other = FOOTPRINTS[other_name]
        apart_m = np.array([HAND_X_M + max(own.half_x_m, other.half_x_m), own.half_y_m + other.half_y_m + GAP_M])
        if not all_workable:
            apart_m[0] = other.half_x_m + (own.half_x_m if other_name in FLAT else HAND_X_M - GAP_M)
            apart_m[1] -= GAP_M
        places_m = places_m[(np.abs(places_m - xy_m) > apart_m).any(axis=1)]
    return places_m
