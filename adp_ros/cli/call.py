"""Call a running driver's services, which `ros2 service call` also can."""

import argparse
from typing import Any

from adp_ros.cli.options import add_settings, read_settings
from adp_ros.ros.client import call

SERVICES = {
    "stop": "Stop the running arm, until `adp start` or `adp recover`.",
    "start": "Let the policy move the arm again.",
    "home": "Move the arm to its start pose, and stay there until `adp start`.",
    "recover": "Clear a stop and go home, without letting the policy move the arm.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "namespace")


def run(options: argparse.Namespace) -> dict[str, Any]:
    return {"state": call(options.command, read_settings(options))}


def describe(result: dict[str, Any]) -> str:
    return f"The arm is {result['state']}."
