"""Compare settings on the arm in blind, paired trials, with the operator as the judge."""

import argparse
import json
import random
import shlex
import sys
import time
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adp_ros.bags.migration import SIGNALS_NOTE, had_signals
from adp_ros.cli.options import add_settings, count, given_settings, path_option
from adp_ros.display.tables import as_text
from adp_ros.errors import AdpError
from adp_ros.evaluation.lines import open_lines
from adp_ros.files import BUNDLED_POLICY, same_weights
from adp_ros.ros import roles
from adp_ros.ros.client import connected
from adp_ros.settings import Settings, parse_arguments, resolve
from adp_ros.settings.schema import without_password

if TYPE_CHECKING:
    from adp_ros.evaluation.outcomes import Ledger

FORMAT = 1
OURS = ("instruction", "record", "duration", "console", "role", "device", "dataset", "episodes", "seed")
SHARED = ("arm", "namespace", "discovery")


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
    add_settings(parser)


def run(options: argparse.Namespace) -> dict[str, Any]:
    from adp_ros.evaluation.outcomes import Ledger, summarise

    if not sys.stdin.isatty():
        raise AdpError("It needs a terminal, where the operator starts and judges each trial.")
    out, given, tasks = options.out, given_settings(options), list(dict.fromkeys(options.instructions))
    settings = {(task, label): _settings(given, task, label) for task in tasks for label in options.compare}
    conditions = {label: _conditions(settings[tasks[0], label]) for label in options.compare}
    if len({tuple(getattr(one, name) for name in SHARED) for one in settings.values()}) > 1:
        raise AdpError(f"All settings in --compare must have the same {', '.join(SHARED)}.")
    with open_lines(out, "trials.jsonl") as lines:
        ledger, due = Ledger(lines), []
        for task, scene in product(tasks, range(options.trials)):  # all meet each scene, in an order that nobody knows
            labels = [label for label in conditions if (label, task, scene) not in ledger.known]
            due += [(label, task, scene) for label in random.sample(labels, len(labels))]
        plan = {"format": FORMAT, "settings": conditions, "timeout_s": options.timeout}
        _keep_plan(out / "plan.json", plan, is_finished=not due)
        _play(due, settings, ledger, out, options.timeout)
    outcomes = {label: [o for o in ledger.known.values() if o.setting == label] for label in options.compare}
    first = options.compare[0]
    return {"rows": {name: summarise(of, None if name == first else outcomes[first]) for name, of in outcomes.items()}}


def _play(
    due: list[tuple[str, str, int]],
    settings: dict[tuple[str, str], Settings],
    ledger: "Ledger",
    out: Path,
    limit_s: int,
) -> None:
    with connected(next(iter(settings.values()))), (out / "graph.log").open("ab") as log:
        from adp_ros.evaluation.trial import Trial

        while due:
            label, task, scene = due[0]
            print(f"\n{len(due)} to go. Task: {task}. Loading.", file=sys.stderr, flush=True)
            bag = out / "bags" / f"trial_{len(ledger.known):04d}_{time.strftime('%Y%m%d_%H%M%S')}"
            with closing(Trial(replace(settings[task, label], record=str(bag), seed=scene), log)) as trial:
                if outcome := trial.play(label, task, scene, limit_s):
                    ledger.add(outcome)
                    due.pop(0)


def _settings(given: dict[str, object], task: str, label: str) -> Settings:
    try:
        changes = parse_arguments(shlex.split(label))
    except ValueError as error:
        raise AdpError(f"Cannot read --compare '{label}': {error}") from error
    if taken := [name.lower() for name in given | changes if name.lower() in OURS]:
        raise AdpError(f"The trials set {taken[0]} themselves. Leave it out.")
    # The console would show the operator which gate is in use.
    ours = {"instruction": task, "console": "off", "duration": 1e9, "role": "all"}
    settings = replace(resolve(given | changes | ours), record=None, device=None, dataset=None, episodes=None)
    roles.check_launch(settings)
    if not settings.is_simulated and not settings.start_pose:
        raise AdpError("Trials begin at start_pose. Teach one with `adp bringup`.")
    return settings


def _conditions(settings: Settings) -> dict[str, Any]:
    """All that a later trial must share with an earlier one, whatever file it came from."""
    from adp_ros.assembly import make_gate

    make_gate(settings)  # a bad one fails now, and not when its turn comes
    unread = ("stated", "params_file", "namespace", *OURS)
    stated = {name: without_password(str(value)) for name, value in settings.values().items() if name not in unread}
    return stated | {"checkpoint": _fingerprint(settings.checkpoint or BUNDLED_POLICY)}


def _keep_plan(path: Path, plan: dict[str, Any], is_finished: bool) -> None:
    if not path.exists():
        path.write_text(json.dumps(plan), encoding="utf-8")
        return
    try:
        stored = json.loads(path.read_bytes())
        alike = all(stored[key] == plan[key] for key in ("format", "timeout_s"))
        alike = alike and stored["settings"].keys() == plan["settings"].keys()
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise AdpError(f"{path} is damaged ({error}). Restore it, or use another --out.") from error
    if not alike or not all(_alike(stored["settings"][label], now) for label, now in plan["settings"].items()):
        raise AdpError(
            f"A setting or checkpoint differs from {path}, so the trials would not compare. Use another --out."
        )
    if not is_finished and any(map(had_signals, stored["settings"].values())):
        raise AdpError(
            f"More trials would not compare with those of {path}. {SIGNALS_NOTE} "
            "Use another --out, or lower --trials to see the table of those that are done."
        )


def _alike(stored: dict[str, str], now: dict[str, str]) -> bool:
    """An older plan lacks the settings that came after it, and spells its flags in lower case."""
    if not same_weights(stored["checkpoint"], now["checkpoint"], now["checkpoint"] == _fingerprint(BUNDLED_POLICY)):
        return False
    names = stored.keys() & now.keys() - {"checkpoint"}
    return all({"true": "True", "false": "False"}.get(stored[name], stored[name]) == now[name] for name in names)


def _fingerprint(checkpoint: str | Path) -> str:
    from adp_ros.policy.checkpoint import Checkpoint, locate

    return Checkpoint(locate(checkpoint)).fingerprint()


def describe(result: dict[str, Any]) -> str:
    from adp_ros.evaluation.outcomes import table

    by_task = [
        f"{name}: " + ", ".join(f"{task} {rate:.0%}" for task, rate in row["tasks"].items())
        for name, row in result["rows"].items()
    ]
    return "\n".join([as_text(table(result["rows"])), "", *by_task])
