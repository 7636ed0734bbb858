"""Play the trials that a series still lacks, in an order that nobody knows, and summarise them all."""

import random
import sys
import time
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from adp_ros.bags.migration import SIGNALS_NOTE, had_signals
from adp_ros.errors import AdpError
from adp_ros.evaluation.outcomes import Outcome, summarise
from adp_ros.evaluation.results_log import Conditions, ResultsLog, open_log
from adp_ros.evaluation.trials.plan import find_plan_changes, make_plan, trial_code, trial_settings
from adp_ros.ros.client import connected
from adp_ros.settings import Settings

LOG_NAME = "trials.jsonl"
PLAN_NAME = "plan.json"


@dataclass(frozen=True)
class Trial:
    label: str  # the value of --compare
    instruction: str
    scene: int  # the trials of one scene are paired
    settings: Settings


def run_trials(
    given: dict[str, object], instructions: list[str], labels: list[str], scenes: int, timeout_s: int, out: Path
) -> dict[str, Any]:
    """Every label meets every scene of every instruction. The first label is the baseline of the others."""
    settings: dict[str, dict[str, Settings]] = {}  # by instruction, then by label
    for instruction in instructions:
        settings[instruction] = {label: trial_settings(given, instruction, label) for label in labels}
    plan = make_plan(settings[instructions[0]], timeout_s)
    with open_log(out, LOG_NAME, Outcome, conditions_name=PLAN_NAME) as log:
        log.require(plan, find_plan_changes)
        missing = _missing_trials(settings, scenes, log)
        if missing:
            _refuse_retired_gates(log, out)
            _play(missing, plan, log, out)

    outcomes = {}
    for label in labels:
        outcomes[label] = [outcome for outcome in log.finished.values() if outcome.setting == label]
    rows = {}
    for label in labels:
        baseline = None if label == labels[0] else outcomes[labels[0]]
        rows[label] = summarise(outcomes[label], baseline)
    return {"rows": rows}


def _missing_trials(settings: dict[str, dict[str, Settings]], scenes: int, log: ResultsLog[Outcome]) -> list[Trial]:
    missing = []
    for instruction, scene in product(settings, range(scenes)):
        labels = [label for label in settings[instruction] if (label, instruction, scene) not in log.finished]
        random.shuffle(labels)
        missing += [Trial(label, instruction, scene, settings[instruction][label]) for label in labels]
    return missing


def _refuse_retired_gates(log: ResultsLog[Outcome], out: Path) -> None:
    assert log.conditions is not None
    if any(had_signals(stored) for stored in log.conditions["settings"].values()):
        raise AdpError(
            f"More trials would not compare with those of {out / PLAN_NAME}. {SIGNALS_NOTE} "
            "Use another --out, or lower --trials to see the table of those that are done."
        )


def _play(trials: list[Trial], plan: Conditions, log: ResultsLog[Outcome], out: Path) -> None:
    with connected(trials[0].settings), (out / "graph.log").open("ab") as graph_log:
        from adp_ros.evaluation.trials.node import TrialNode  # after `connected`, which explains a missing rclpy

        while trials:
            trial = trials[0]
            code = _unchanged_code(trial, plan)
            print(f"\n{len(trials)} to go. Task: {trial.instruction}. Loading.", file=sys.stderr, flush=True)
            bag = out / "bags" / f"trial_{len(log.finished):04d}_{time.strftime('%Y%m%d_%H%M%S')}"
            settings = replace(trial.settings, record=str(bag), seed=trial.scene)
            with closing(TrialNode(settings, graph_log)) as node:
                outcome = node.play(trial.label, trial.instruction, trial.scene, plan["timeout_s"])
                if outcome:
                    log.add(replace(outcome, code=code))
                    trials.pop(0)


def _unchanged_code(trial: Trial, plan: Conditions) -> dict[str, str]:
    """Each trial starts new processes, which would load a file that was edited since the plan was made."""
    code = trial_code(trial.settings)
    for part, identity in code.items():
        if identity != plan["settings"][trial.label][part]:
            raise AdpError(f"The {part}'s file was edited during the trials. Restore it, or choose another --out.")
    return code
