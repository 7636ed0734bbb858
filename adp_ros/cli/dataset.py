"""Inspect recorded demonstrations, or export them as a LeRobot v3 data set."""

import argparse
from typing import Any

from adp_ros.cli.options import path_option
from adp_ros.display import tables
from adp_ros.errors import AdpError

AXES = ["vx", "vy", "vz", "wx", "wy", "wz", "gripper"]
JOBS = {
    "info": "List the episodes, draw a contact sheet, and name those that look wrong.",
    "export": "Write the steps that training uses as a LeRobot v3 data set.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_subparsers(dest="job", required=True)
    info, export = (jobs.add_parser(name, help=summary, description=summary) for name, summary in JOBS.items())
    for job in (info, export):
        job.add_argument(
            "folder", type=path_option, metavar="DIR", help="recorded by `adp teleop`, or a LeRobot v3 data set"
        )
        job.add_argument("--action-space", help="what a foreign LeRobot data set's numbers mean: a name or a YAML file")
        # Suppressed, so that leaving it out here does not undo `adp dataset --json info`.
        job.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")
    info.add_argument(
        "--sheet", type=path_option, help="a new .jpg or .png file (default: DIR/contact_sheet.jpg, redrawn)"
    )
    export.add_argument("place", type=path_option, nargs="?", metavar="OUT", help="the same as --out")
    export.add_argument("--out", type=path_option, help="a new or empty folder")


def run(options: argparse.Namespace) -> dict[str, Any]:
    from adp_ros.control.action_space import ActionSpace
    from adp_ros.datasets.review import review
    from adp_ros.datasets.sources import need_lerobot_extra

    folder = options.folder
    space = ActionSpace.find(options.action_space, folder, "") if options.action_space else None
    if options.job == "info":
        sheet = options.sheet
        if sheet and (
            sheet.suffix.lower() not in (".jpg", ".jpeg", ".png") or sheet.exists() or not sheet.parent.is_dir()
        ):
            raise AdpError(f"Cannot draw '{sheet}'. Give --sheet a new .jpg or .png name in a folder that exists.")
        return review(folder, space, sheet)
    if bool(options.out) == bool(options.place):
        raise AdpError("Name one folder to write: adp dataset export DIR --out OUT")
    need_lerobot_extra()

    from adp_ros.datasets.lerobot.writer import export

    return export(folder, options.out or options.place, space)


def describe(result: dict[str, Any]) -> str:
    counts = f"{result['episodes']} episode{'s' * (result['episodes'] != 1)}, {result['steps']} steps"
    if "out" in result:
        return _lines([*result["notes"], f"Wrote {counts} and {result['megabytes']:.1f} MB to {result['out']}."])
    parts, summary = [], [f"{counts} to learn from."]
    if result["episodes"]:
        rows = [_row(entry) for entry in result["list"]]
        parts.append(tables.as_text([["Episode", "outcome", "s", "steps", "idle", "gaps", "MB"], *rows]))
        tasks = [[sentence, str(count)] for sentence, count in result["instructions"].items()]
        parts.append(tables.as_text([["Instruction", "episodes"], *tasks]))
        summary.append(
            "{minutes:.1f} min in {megabytes:.1f} MB, {megabytes_per_minute:.1f} MB a minute.".format(**result)
        )
        summary.append(f"Idle: {_share(result['idle_share'])}. Gaps: {result['gaps']}.")
    if ranges := result["action_ranges"]:
        axes = AXES if result["action_space"] else list(map(str, range(len(ranges["min"]))))
        rows = [[axis, *(f"{values[i]:.3f}" for values in ranges.values())] for i, axis in enumerate(axes)]
        parts.append(tables.as_text([["Action", *ranges], *rows]))
    if result["contact_sheet"]:
        summary.append(f"Contact sheet: {result['contact_sheet']}")
    parts.append(_lines([*summary, *result["notes"]]))
    if wrong := [f"  {name}: {'; '.join(reasons)}" for name, reasons in result["wrong"].items()]:
        parts.append(_lines(["These look wrong:", *wrong]))
    elif result["episodes"]:
        parts.append("No episode looks wrong.")
    return "\n\n".join(parts)


def _row(entry: dict[str, Any]) -> list[str]:
    sizes = [f"{entry['duration_s']:.1f}", str(entry["steps"]), _share(entry["idle_share"]), str(len(entry["gaps"]))]
    return [
        entry["name"],
        entry["outcome"] + " (correction)" * entry["correction"],
        *sizes,
        f"{entry['megabytes']:.1f}",
    ]


def _share(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.0%}"


def _lines(lines: list[str]) -> str:
    return tables.as_text([[line] for line in lines])  # which keeps a data set's text from steering the terminal
