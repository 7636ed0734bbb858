"""Predict one chunk of actions from image files."""

import argparse
from dataclasses import replace
from typing import Any

from adp_ros.cli.options import MODEL, add_settings, path_option, read_settings
from adp_ros.errors import AdpError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--image", nargs="+", action="extend", type=path_option, required=True, help="scene, then wrist"
    )
    parser.add_argument("--instruction", required=True, help="the task, in words")
    parser.add_argument("--proprio", nargs="+", type=float, metavar="X", help="the arm's raw state")
    parser.add_argument("--keep", help="the share of visual tokens to keep (default: all)")
    parser.add_argument("--view-weights", nargs="+", type=float, metavar="W", help="each view's part of those tokens")
    parser.add_argument(
        "--center-crop", action=argparse.BooleanOptionalAction, help="default: as the action space says, else on"
    )
    add_settings(parser, *MODEL, "pruning")


def run(options: argparse.Namespace) -> dict[str, Any]:
    import cv2

    settings = read_settings(options)
    images = []
    for path in options.image:
        image = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) if path.is_file() else None
        if image is None:
            raise AdpError(f"Cannot read an image from '{path}'. Give an existing PNG or JPEG file.")
        images.append(image)

    from adp_ros.policy import Policy

    policy = Policy.from_settings(replace(settings, compile=False))  # compiling for one call would only cost time
    space = policy.action_space
    view_weights = options.view_weights
    if view_weights is None and space:
        view_weights = space.view_weights
    center_crop = options.center_crop
    if center_crop is None:
        center_crop = space.center_crop if space else True
    keep = settings.keep or 1.0
    prediction = policy.predict(images, options.instruction, options.proprio, keep, view_weights, center_crop)
    return {"actions": prediction.actions.tolist(), "kept": prediction.kept}


def describe(result: dict[str, Any]) -> str:
    lines = ["".join(f"{name:>10}" for name in ("x", "y", "z", "rx", "ry", "rz", "gripper"))]
    for action in result["actions"]:
        lines.append("".join(f"{value:10.5f}" for value in action))
    kept_count = len(result["kept"]) if result["kept"] else "all"
    lines.append(f"Kept {kept_count} visual tokens.")
    return "\n".join(lines)
