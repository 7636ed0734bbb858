"""Give a task to a running graph, and wait until the arm has settled, the time is up or something stops it."""

import argparse
from typing import Any

from adp_ros.cli.options import add_settings, read_settings
from adp_ros.ros.client import connected

WHY_STOPPED = {
    "replaced": "Another task or instruction took its place.",
    "teleop": "An operator has the arm. `adp home` or `adp start` ends that.",
    "home": "The arm was sent home.",
    "no_policy": "This graph is for teleop, and has no policy.",
    "driver_lost": "The driver no longer answers. Look at its log.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", metavar="INSTRUCTION", help="the task, in quotes")
    parser.add_argument("--timeout", type=float, metavar="S", help="hold the arm after this long (default: 30)")
    add_settings(parser, "namespace")


def run(options: argparse.Namespace) -> dict[str, Any]:
    from adp_ros.control.orders import DEFAULT_TIMEOUT_S, TaskOrder
    from adp_ros.control.stops import RESTS, STOPS, State

    settings = read_settings(options)
    order = TaskOrder.checked(options.words, DEFAULT_TIMEOUT_S if options.timeout is None else options.timeout)
    with connected(settings):
        from adp_ros.ros.robot import Robot

        with Robot(settings.namespace) as robot:
            outcome, reason = robot.do(order.instruction, order.timeout_s)
    text = (STOPS | WHY_STOPPED)[reason] if reason else RESTS[State(outcome)]
    return {"outcome": outcome, "reason": reason, "message": text, "error": None if outcome == "settled" else text}


def describe(result: dict[str, Any]) -> str:
    because = f" ({result['reason']})" if result["reason"] else ""
    return f"{result['outcome']}{because}: {result['message']}"
