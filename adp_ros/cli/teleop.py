"""Steer the arm and record demonstrations, as `ros2 launch adp_ros teleop.launch.py` does."""

import argparse
from typing import Any

from adp_ros.cli.options import add_settings, given_settings
from adp_ros.cli.run import launch
from adp_ros.settings import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "device", "dataset", "instruction", "episodes")


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = resolve(given_settings(options) | {"role": "teleop"})
    result = launch(settings)
    return {"dataset": settings.dataset, "saved": result["saved"], "total": result["total"], "error": result["error"]}


def describe(result: dict[str, Any]) -> str:
    if result["total"] is None:
        lines = ["Nothing was recorded."]
    else:
        lines = [f"Saved {result['saved']} episode(s); {result['dataset']} now has {result['total']}."]
    if result["error"]:
        lines.append(result["error"])
    return "\n".join(lines)
