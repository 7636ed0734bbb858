"""Which of a LeRobot data set's features are its actions, its state and its views."""

import re
from typing import Any

from adp_ros.control.action_space import ActionSpace
from adp_ros.errors import AdpError, unknown

Features = dict[str, dict[str, Any]]

ACTION = "action"
STATE = "observation.state"
IMAGES = "observation.images."
# LeRobot's names, then openpi's.
USUAL_ACTIONS = (ACTION, "actions")
USUAL_STATES = (STATE, "state")
WRIST_WORDS = re.compile(r"wrist|gripper|(?<![a-z])hand")
JOINT_WORDS = re.compile("joint|shoulder|elbow|waist")
LIBERO_CAMERAS = ["image", "image2"]  # the scene's and the wrist's


def choose_columns(features: Features, named: tuple[str, ...], usual: tuple[str, ...]) -> list[str]:
    for key in named:
        if key not in features:
            raise unknown("column", key, features)
    return list(named) or [key for key in usual if key in features][:1]


def count_values(features: Features, keys: list[str]) -> int:
    return sum(int(features[key]["shape"][0]) for key in keys)


def value_names(features: Features, keys: list[str]) -> list[str]:
    """LeRobot gives them as a list, as a list under one heading, or not at all."""
    found: list[str] = []
    for key in keys:
        names = features[key].get("names") or []
        if isinstance(names, dict):
            first = next(iter(names.values()))
            names = first if isinstance(first, list) else list(names)
        found += map(str, names)
    return found


def are_joints(features: Features, keys: list[str]) -> bool:
    return any(JOINT_WORDS.search(name.lower()) for name in value_names(features, keys)[:3])


def colour_cameras(features: Features) -> list[str]:
    pictures = [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]
    return [key for key in pictures if not _is_depth(key, features[key])]


def fitting_cameras(features: Features, view: str) -> list[str]:
    """That of the view's own name, or else all that could be it. As in OFT, a wrist camera is named so."""
    keys = colour_cameras(features)
    if IMAGES + view in keys:
        return [IMAGES + view]
    if sorted(_short(key) for key in keys) == LIBERO_CAMERAS:
        wrists = [key for key in keys if _short(key) == LIBERO_CAMERAS[1]]
    else:
        wrists = [key for key in keys if WRIST_WORDS.search(key.lower())]
    return wrists if view == "wrist" else [key for key in keys if key not in wrists]


def choose_cameras(features: Features, space: ActionSpace) -> list[str]:
    """One for each view."""
    keys = colour_cameras(features)
    if space.data.cameras:
        return [_named_camera(name, keys) for name in space.data.cameras]
    chosen = []
    for view in space.views:
        fitting = fitting_cameras(features, view)
        if len(fitting) != 1:
            raise AdpError(
                f"Cannot tell which camera is the {view} view, among: {', '.join(keys) or 'none'}. "
                "Name the scene's, and then the wrist's if you want it, with --cameras."
            )
        chosen += fitting
    return chosen


def _named_camera(name: str, keys: list[str]) -> str:
    found = [key for key in keys if key == name] or [key for key in keys if _short(key) == name.lower()]
    if len(found) != 1:
        raise unknown("colour camera", name, keys)
    return found[0]


def _short(key: str) -> str:
    return key.rpartition(".")[2].lower()


def _is_depth(key: str, feature: dict[str, Any]) -> bool:
    about = (feature.get("info") or {}) | (feature.get("video_info") or {})
    is_marked = about.get("is_depth_map") or about.get("video.is_depth_map")
    has_colours = 3 in feature["shape"] or 4 in feature["shape"]
    return bool(is_marked) or "depth" in key.lower() or not has_colours
