"""The jobs of `adp dataset` for data that was recorded elsewhere."""

import argparse
import math
import shlex
from pathlib import Path
from typing import Any

from adp_ros.cli.options import add_job, path_option
from adp_ros.display import tables
from adp_ros.errors import AdpError

JOBS = ("describe", "import")


def add_jobs(jobs: Any) -> None:
    describe = add_job(jobs, "describe", "Propose the action space that a LeRobot data set's numbers fit.")
    describe.add_argument("folder", type=path_option, metavar="DIR", help="a folder, or a name on the Hub")
    describe.add_argument("--out", type=path_option, help="a new YAML file, for --action-space")

    add = add_job(jobs, "import", "Add a plain ROS 2 bag to a data set, as one episode.").add_argument
    add("bag", type=path_option, metavar="BAG", help="with a camera and the tool's pose in the arm's base frame")
    add("--out", type=path_option, required=True, metavar="DIR", help="the data set, new or not")
    add("--instruction", required=True, help="the task that it shows")
    add("--arm", help="the arm that was recorded, as `arm:=` or an action space names it")
    add("--rate", type=float, default=10.0, help="steps a second, no more than the camera's frames (default: 10)")
    add("--camera", metavar="TOPIC", help="default: the only one")
    add("--wrist-camera", metavar="TOPIC", help="default: none")
    add("--pose", metavar="TOPIC", help="default: the only one")
    add("--gripper", metavar="TOPIC", help="a JointState, Float32 or Float64 (default: the gripper stays open)")
    add("--gripper-joint", metavar="NAME", help="for a JointState of several joints")
    add("--gripper-open", type=float, metavar="VALUE", help="its value when it is open")
    add("--gripper-closed", type=float, metavar="VALUE", help="its value when it is closed")


def run(options: argparse.Namespace) -> dict[str, Any]:
    result = _propose(options.folder, options.out) if options.job == "describe" else _import(options)
    return {"job": options.job, **result}


def _propose(name: Path, out: Path | None) -> dict[str, Any]:
    from adp_ros.datasets.sources import local_folder, need_lerobot_extra

    if out and out.exists():
        raise AdpError(f"'{out}' exists, and nothing is overwritten. Choose another --out.")
    folder = local_folder(name)
    if not (folder / "meta").is_dir():
        raise AdpError(f"'{name}' is no LeRobot data set. Our own episodes state their action space, and need none.")
    need_lerobot_extra()
    from adp_ros.datasets.lerobot.reader import SPACE, LeRobotReader

    reader = LeRobotReader(folder, None)
    if reader.space:
        raise AdpError(f"'{name}' states its action space in {SPACE}, so it needs no other.")
    proposal = reader.proposal()
    if proposal is None:
        raise AdpError(reader.advice())
    text = proposal.as_yaml()
    if out:
        out.write_text(text, encoding="utf-8")
    return {"summary": proposal.summary, "doubts": proposal.doubts, "yaml": text, "out": str(out) if out else None}


def _import(options: argparse.Namespace) -> dict[str, Any]:
    from adp_ros.datasets.plain_bag import BagTopics, import_bag

    ends = (options.gripper_closed, options.gripper_open)
    if not options.gripper:
        if ends != (None, None) or options.gripper_joint:
            raise AdpError("Name the gripper's topic with --gripper.")
        ends = (0.0, 1.0)
    if None in ends or ends[0] == ends[1] or not math.isfinite(sum(ends)):
        raise AdpError("Grippers count in either direction, so give --gripper-open and --gripper-closed, which differ.")
    wanted = BagTopics(
        options.camera, options.wrist_camera, options.pose, options.gripper, options.gripper_joint, *ends
    )
    return import_bag(options.bag, options.out, options.instruction, wanted, options.arm, options.rate)


def describe(result: dict[str, Any]) -> str:
    if result["job"] == "import":
        used = ", ".join(f"{topic} as the {role}" for role, topic in result["topics"].items())
        lines = [*result["notes"], f"Wrote {result['episode']}, with {used}."]
    elif result["out"]:
        lines = [
            *result["yaml"].splitlines(),
            "",
            f"If it is right, use it: --action-space {shlex.quote(result['out'])}",
        ]
    else:
        lines = [*result["yaml"].splitlines(), "# --out FILE saves this, for --action-space."]
    return tables.as_text([[line] for line in lines])
