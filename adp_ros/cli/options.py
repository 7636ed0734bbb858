"""Options that are also settings of the graph, so that both share one description and one check."""

import argparse
from pathlib import Path
from typing import Any

from adp_ros.errors import AdpError
from adp_ros.files import user_path
from adp_ros.settings import SPECS, Settings, parse_arguments, resolve
from adp_ros.settings.schema import OF_WEIGHTS

MODEL = (*OF_WEIGHTS, "compute")


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", help=SPECS[name].description)
    parser.add_argument("settings", nargs="*", metavar="name:=value", help="any setting that `adp run --help` lists")


def add_data_layout(parser: argparse.ArgumentParser, space_name: str = "action_space") -> None:
    """What `meaning.find_space` takes. A command that also has the setting `action_space` needs another name."""
    add = parser.add_argument
    add("--action-space", dest=space_name, help="what a foreign LeRobot data set's numbers mean: a name or a YAML file")
    add("--cameras", nargs="+", metavar="NAME", help="of such a data set: the scene camera, then the wrist camera")


def add_job(jobs: Any, name: str, summary: str) -> argparse.ArgumentParser:
    """A command within a command, such as `adp dataset info`."""
    job: argparse.ArgumentParser = jobs.add_parser(name, help=summary, description=summary)
    # The default is suppressed, so that leaving it out here does not undo `adp dataset --json info`.
    job.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON object")
    return job


def given_settings(options: argparse.Namespace) -> dict[str, object]:
    """What was typed, as `name:=value` or as an option, before any default is filled in."""
    given: dict[str, object] = {name.lower(): value for name, value in parse_arguments(options.settings).items()}
    for name, value in vars(options).items():
        if name in SPECS and value is not None:
            given[name] = value
    return given


def read_settings(options: argparse.Namespace) -> Settings:
    return resolve(given_settings(options))


def path_option(text: str) -> Path:
    """argparse would replace the message of any other error."""
    try:
        return user_path(text)
    except AdpError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def check_page_path(path: Path | None) -> None:
    """Before the work, so that it is not done in vain."""
    if path and (path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir()):
        raise AdpError(f"Cannot write the page {path}. Give an .html name in a folder that exists.")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 1 or more")
    return int(text)
