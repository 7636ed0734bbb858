"""Inspect, review and edit recorded demonstrations, or export them as a LeRobot v3 data set."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from adp_ros.cli import dataset_edit, dataset_import
from adp_ros.cli.options import add_data_layout, add_job, path_option
from adp_ros.display import tables
from adp_ros.errors import AdpError

AXES = ["vx", "vy", "vz", "wx", "wy", "wz", "gripper"]
SHEET_SUFFIXES = (".jpg", ".jpeg", ".png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_subparsers(dest="job", required=True)
    info = _add_folder_job(jobs, "info", "List the episodes, draw a contact sheet, and name those that look wrong.")
    info.add_argument(
        "--sheet", type=path_option, help="a new .jpg or .png file (default: DIR/contact_sheet.jpg, redrawn)"
    )
    view = _add_folder_job(jobs, "view", "Serve a page on which to play, trim, relabel and withdraw the episodes.")
    view.add_argument("--console", default="127.0.0.1", help="where it listens, as HOST, PORT or HOST:PORT")
    dataset_edit.add_jobs(partial(_add_folder_job, jobs))
    export = _add_folder_job(jobs, "export", "Write the steps that training uses as a LeRobot v3 data set.")
    export.add_argument("place", type=path_option, nargs="?", metavar="OUT", help="the same as --out")
    export.add_argument("--out", type=path_option, help="a new or empty folder")
    dataset_import.add_jobs(jobs)


def _add_folder_job(jobs: Any, name: str, summary: str) -> argparse.ArgumentParser:
    job = add_job(jobs, name, summary)
    job.add_argument(
        "folder", type=path_option, metavar="DIR", help="our episodes, or a LeRobot data set as a folder or a Hub name"
    )
    add_data_layout(job)
    return job


def run(options: argparse.Namespace) -> dict[str, Any]:
    if options.job in dataset_import.JOBS:
        return dataset_import.run(options)

    from adp_ros.datasets.catalogue import Catalogue
    from adp_ros.datasets.meaning import find_space
    from adp_ros.datasets.review import review
    from adp_ros.datasets.sources import local_folder, need_lerobot_extra

    options.folder = local_folder(options.folder)
    space = find_space(options.action_space, options.cameras)
    if options.job == "info":
        if options.sheet:
            _check_sheet(options.sheet)
        return review(Catalogue(options.folder, space), space, options.sheet)
    if options.job == "view":
        from adp_ros.web.console.viewer import serve

        return serve(Catalogue(options.folder, space), options.console)
    if options.job in dataset_edit.JOBS:
        return dataset_edit.run(options, Catalogue(options.folder, space))

    if bool(options.out) == bool(options.place):
        raise AdpError("Name one folder to write: adp dataset export DIR --out OUT")
    need_lerobot_extra()

    from adp_ros.datasets.lerobot.writer import export

    return export(options.folder, options.out or options.place, space)


def _check_sheet(path: Path) -> None:
    if path.suffix.lower() not in SHEET_SUFFIXES or path.exists() or not path.parent.is_dir():
        raise AdpError(f"Cannot draw '{path}'. Give --sheet a new .jpg or .png name in a folder that exists.")


def describe(result: dict[str, Any]) -> str:
    if result.get("job") in dataset_import.JOBS:
        return dataset_import.describe(result)
    if "done" in result:
        return _lines(result["done"])
    if "out" in result:
        written = f"Wrote {_counts(result)} and {result['megabytes']:.1f} MB to {result['out']}."
        return _lines([*result["notes"], written])
    paragraphs = []
    if result["readable"]:
        paragraphs.append(_episode_table(result["list"]))
        paragraphs.append(_task_table(result["tasks"]))
    if result["action_ranges"]:
        paragraphs.append(_range_table(result["action_ranges"], axes_are_known=bool(result["action_space"])))
    paragraphs.append(_summary(result))
    if result["wrong"]:
        wrong = [f"  {name}: {'; '.join(reasons)}" for name, reasons in result["wrong"].items()]
        paragraphs.append(_lines(["These look wrong:", *wrong]))
    elif result["readable"]:
        paragraphs.append("No episode looks wrong.")
    return "\n\n".join(paragraphs)


def _episode_table(entries: list[dict[str, Any]]) -> str:
    rows = [["Episode", "outcome", "s", "steps", "idle", "gaps", "MB"]]
    for entry in entries:
        outcome = f"{entry['outcome']} (correction)" if entry["correction"] else entry["outcome"]
        rows.append(
            [
                entry["name"],
                outcome,
                f"{entry['duration_s']:.1f}",
                str(entry["steps"]),
                _percent(entry["idle_share"]),
                str(len(entry["gaps"])),
                f"{entry['megabytes']:.1f}",
            ]
        )
    return tables.as_text(rows)


def _task_table(tasks: dict[str, dict[str, int]]) -> str:
    rows = [["Instruction", "successes", "failures"]]
    for instruction, counts in tasks.items():
        rows.append([instruction or "(none)", str(counts["successes"]), str(counts["failures"])])
    return tables.as_text(rows)


def _range_table(ranges: dict[str, list[float]], axes_are_known: bool) -> str:
    rows = [["Action", *ranges]]
    for index in range(len(ranges["min"])):
        axis = AXES[index] if axes_are_known else str(index)
        cells = [f"{values[index]:.3f}" for values in ranges.values()]
        rows.append([axis, *cells])
    return tables.as_text(rows)


def _summary(result: dict[str, Any]) -> str:
    lines = [f"{_counts(result)} to learn from."]
    if result["readable"]:
        size = f"{result['minutes']:.1f} min in {result['megabytes']:.1f} MB"
        lines.append(f"{size}, {result['megabytes_per_minute']:.1f} MB a minute.")
        lines.append(f"Idle: {_percent(result['idle_share'])}. Gaps: {result['gaps']}.")
    if result["withdrawn"]:
        lines.append(f"Withdrawn: {', '.join(Path(name).name for name in result['withdrawn'])}")
    if result["contact_sheet"]:
        lines.append(f"Contact sheet: {result['contact_sheet']}")
    return _lines(lines + result["notes"])


def _counts(result: dict[str, Any]) -> str:
    noun = "episode" if result["episodes"] == 1 else "episodes"
    return f"{result['episodes']} {noun}, {result['steps']} steps"


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.0%}"


def _lines(lines: list[str]) -> str:
    """As a table of one column, which keeps a data set's text from steering the terminal."""
    return tables.as_text([[line] for line in lines])
