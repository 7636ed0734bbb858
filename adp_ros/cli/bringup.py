"""Guide a real arm's first slow motion, and teach its workspace and start pose."""

import argparse
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from adp_ros.cli.options import add_settings, path_option, read_settings
from adp_ros.errors import AdpError
from adp_ros.settings import SPECS

# The saved file repeats these settings.
CARRIED = ("arm", "sdk", "address", "arm_profile", "command_topic", "pose_topic", "table_z_m", "gripper_open_rad")
CARRIED_FOR_ROS = ("discovery", "namespace")  # by which its topics were found


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=path_option, default=Path("arm.yaml"), help="a new params_file (default: arm.yaml)"
    )
    parser.add_argument("--firmware-home", action="store_true", help="offer a Jaco2's own home move, even if homed")
    parser.add_argument("--skip-check", action="store_true", help="go straight to teaching")
    add_settings(parser)


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = read_settings(options)
    out = options.out
    if settings.is_simulated or settings.dry_run:
        raise AdpError("This moves a real arm. Give arm:=jaco2, kortex, ros or your own, without dry_run.")
    if not sys.stdin.isatty():
        raise AdpError("This moves the arm on your word, so it needs a terminal. Run it in one.")
    try:
        out.touch(exist_ok=False)  # now, so that a bad path does not cost the teaching
        out.unlink()
    except OSError as error:
        raise AdpError(f"Cannot make {out} ({error.strerror}). Choose another --out.") from error

    from adp_ros.arms import bringup
    from adp_ros.arms.opening import open_arm

    with closing(open_arm(replace(settings, workspace=None))) as arm:  # an old one must not bound the new
        if arm.info.needs and settings.arm == "ros":
            raise AdpError(arm.info.needs)
        _say(f"Connected to a {arm.info.model}. Keep a hand on its power switch. Ctrl-C stops and leaves.")
        if arm.info.needs or options.firmware_home:
            bringup.home_firmware(arm, _ask)
        if not options.skip_check:
            bringup.check_axes(arm, settings, _ask)
        workspace_m, start_pose = bringup.teach(arm, settings, _ask, _say)
    taught = {"workspace": workspace_m.round(4).tolist(), "start_pose": start_pose.round(4).tolist()}
    with out.open("x", encoding="utf-8") as file:
        names = CARRIED + CARRIED_FOR_ROS if settings.arm == "ros" else CARRIED
        carried = {name: getattr(settings, name) for name in names if getattr(settings, name) != SPECS[name].default}
        yaml.safe_dump(carried | taught, file, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return {"params_file": str(out)} | taught


def describe(result: dict[str, Any]) -> str:
    return f"Saved. Next: adp run params_file:={result['params_file']} camera:=... checkpoint:=... dry_run:=true"


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _ask(question: str) -> str:
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys pressed during a move must not start the next
    print(question, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        raise KeyboardInterrupt
    return line.strip().lower()
