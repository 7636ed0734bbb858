"""From a data set or a bag, say whether a policy is any good, and how fast it can safely run."""

import argparse
import shlex
from pathlib import Path
from typing import Any

import yaml

from adp_ros.cli.options import add_data_layout, add_settings, check_page_path, count, given_settings, path_option
from adp_ros.display.tables import as_text
from adp_ros.errors import AdpError
from adp_ros.evaluation.check import text
from adp_ros.files import read_yaml, user_path, write_whole
from adp_ros.settings import Settings, resolve
from adp_ros.settings.schema import GATE_OPTIONS

CHOSEN = ("pruning", "keep", "gate", "dtype")
PATHS = ("checkpoint", "action_space", "calibration")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=path_option, metavar="DATA", help="a data set, or a bag of `adp run` with its frames")
    add("--html", type=path_option, metavar="F.html", help="also write a page with plots")
    add("--out", type=path_option, metavar="PARAMS", help="write the chosen setting as a params file")
    add("--calls", type=count, help="how many calls each setting gets (default: 480, or 120 for a large model)")
    add_data_layout(parser, "data_space")
    add_settings(parser, "checkpoint", "stats_key", "compute", "dtype", "calibration", "gate", "pruning", "keep")


def run(options: argparse.Namespace) -> dict[str, Any]:
    given = given_settings(options)
    settings = resolve(given)
    check_page_path(options.html)

    from adp_ros.datasets.meaning import find_space
    from adp_ros.evaluation.check.run import check, checkpoint_of

    settings = resolve(checkpoint_of(options.data, settings) | given)
    if options.out:
        _check_out(options.out, settings)
    result = check(options.data, find_space(options.data_space, options.cameras), settings, options.calls, options.html)
    if options.out:
        write_whole(options.out, _params(settings, result["chosen"]).encode())
    return result | {"out": str(options.out) if options.out else None}


def _check_out(path: Path, settings: Settings) -> None:
    if not path.parent.is_dir() or path.is_dir():
        raise AdpError(f"Cannot write {path}. Give --out a file's name in a folder that exists.")
    is_empty = not path.exists() or not path.stat().st_size
    if not is_empty and not read_yaml(path).keys() <= {*CHOSEN, *settings.stated}:
        raise AdpError(f"{path} holds other settings, which would be lost. Give --out a new name.")


def _params(settings: Settings, chosen: dict[str, Any]) -> str:
    """With all that the user's own params file and arguments said, so that this one file is enough."""
    params = {name: value for name, value in settings.values().items() if name in settings.stated}
    params.pop("params_file", None)
    for name in PATHS:  # so that the file works from any folder
        if name in params and user_path(params[name]).exists():
            params[name] = str(user_path(params[name]).absolute())
    if chosen["gate"] == "off":
        params = {name: value for name, value in params.items() if name not in GATE_OPTIONS}
    params |= {name: chosen[name] for name in CHOSEN}
    return yaml.safe_dump(params, sort_keys=False, default_flow_style=False, allow_unicode=True)


def describe(result: dict[str, Any]) -> str:
    parts = [text.describe_quality(result), as_text(text.speed_table(result)), text.speed_legend(result)]
    parts += [*result["notes"], result["why"]]
    if result["out"]:
        parts.append(f"To use it, add params_file:={shlex.quote(result['out'])}")
    return "\n\n".join(parts)
