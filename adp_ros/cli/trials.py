"""Compare settings on the arm in blind, paired trials, with the operator as the judge."""

import argparse
import sys
from typing import Any

from adp_ros.cli.options import add_settings, count, given_settings, path_option
from adp_ros.display.tables import as_text
from adp_ros.errors import AdpError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=path_option, required=True, metavar="DIR", help="for outcomes and bags; the same command goes on")
    add(
        "--task",
        dest="instructions",
        action="append",
        required=True,
        metavar="WORDS",
        help="an instruction; give it once for each task",
    )
    add("--compare", nargs="+", default=["gate:=off", "gate:=guarded"], metavar="SETTINGS", help="default: %(default)s")
    add("--trials", type=count, default=30, help="of each task under each setting (default: %(default)s)")
    add("--timeout", type=count, default=60, metavar="S", help="default: %(default)s")
    add_settings(parser, "gate", "pruning")


def run(options: argparse.Namespace) -> dict[str, Any]:
    if not sys.stdin.isatty():
        raise AdpError("It needs a terminal, where the operator starts and judges each trial.")

    from adp_ros.evaluation.trials.series import run_trials

    given = given_settings(options)
    return run_trials(given, options.instructions, options.compare, options.trials, options.timeout, options.out)


def describe(result: dict[str, Any]) -> str:
    from adp_ros.evaluation.outcomes import table

    lines = [as_text(table(result["rows"])), ""]
    for label, row in result["rows"].items():
        by_task = ", ".join(f"{task} {rate:.0%}" for task, rate in row["tasks"].items())
        lines.append(f"{label}: {by_task}")
    return "\n".join(lines)
