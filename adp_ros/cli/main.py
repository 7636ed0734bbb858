"""Parse the command line, run one subcommand and print its result."""

import argparse
import atexit
import gc
import json
import os
import re
import signal
import sys
from importlib.util import find_spec
from typing import Any
from xml.etree import ElementTree

from adp_ros.cli import (
    bench,
    bringup,
    calibrate,
    call,
    check,
    dataset,
    do,
    doctor,
    evaluate,
    flops,
    predict,
    profile,
    replay,
    run,
    serve,
    settings,
    teleop,
    train,
    trials,
)
from adp_ros.errors import AdpError, explain, unknown
from adp_ros.files import SHARE
from adp_ros.processes import module_arguments
from adp_ros.ros.launching import find_python
from adp_ros.ros.roles import ROBOT_MODULE

COMMANDS = {
    "run": run,
    "teleop": teleop,
    "serve": serve,
    "do": do,
    "stop": call,
    "start": call,
    "home": call,
    "recover": call,
    "settings": settings,
    "doctor": doctor,
    "bringup": bringup,
    "predict": predict,
    "check": check,
    "eval": evaluate,
    "trials": trials,
    "profile": profile,
    "replay": replay,
    "bench": bench,
    "flops": flops,
    "dataset": dataset,
    "train": train,
    "calibrate": calibrate,
}
NO_MODEL = "Run `make setup`. An install for the robot side has no model: give it role:=robot."


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse alone takes -2e-05 for an option


def make_parser() -> tuple[Parser, dict[str, Parser]]:
    """With each subcommand's own parser."""
    parser = Parser(prog="adp", description="OpenVLA-OFT with ADP visual-token pruning, on a Kinova Jaco2.")
    version = ElementTree.parse(SHARE / "package.xml").findtext("version")
    parser.add_argument("--version", action="version", version=f"adp_ros {version}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        summary = call.SERVICES.get(name, module.__doc__)
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
        module.add_arguments(subparser)
    return parser, subparsers.choices


def main(arguments: list[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Python's last collections would take half a second to walk through torch.
    parser, subparsers = make_parser()
    options, rest = parser.parse_known_args(arguments)
    try:
        for word in rest:
            if word.startswith("-") or "settings" not in options:
                raise unknown("option", word, subparsers[options.command]._option_string_actions)
            options.settings.append(word)
        module = COMMANDS[options.command]
        if module is not call and find_spec(ROBOT_MODULE) is None:  # colcon's `adp` starts in the system's Python
            python = find_python(ROBOT_MODULE)
            os.execv(python, [python, *module_arguments("adp_ros"), *(arguments or sys.argv[1:])])
        result = module.run(options)
        print(json.dumps(result) if options.json else module.describe(result), flush=True)
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return 128 + signal.SIGPIPE
    except (AdpError, OSError) as error:
        print(f"adp {options.command}: {explain(error)}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        print(f"adp {options.command}: {error.name} is not installed. {NO_MODEL}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1 if result.get("error") else 0
