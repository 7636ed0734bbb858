"""The log of LIBERO trials, their summary, and the figures that others published."""

from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.evaluation.libero.protocol import LiberoTrial
from adp_ros.evaluation.results_log import Conditions, ResultsLog, open_log
from adp_ros.intervals import wilson_interval

PUBLISHED_SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
OFT_PAPER = "Kim et al., arXiv 2502.19645"
OFT_PERCENT = (97.6, 98.4, 97.9, 94.5)
ADP_PAPER = "Pei et al., arXiv 2509.22093"
ADP_PERCENT = {  # by keep
    0.3: (97.6, 98.4, 97.4, 84.2),
    0.4: (98.2, 97.2, 96.6, 87.2),
    0.5: (99.4, 98.0, 96.4, 91.2),
    0.6: (98.8, 98.0, 95.8, 92.0),
    0.7: (99.0, 98.2, 96.8, 91.2),
    1.0: (98.6, 98.2, 96.6, 94.8),  # their own run of OFT
}


def open_suite_log(folder: Path | None, suite: str) -> AbstractContextManager[ResultsLog[LiberoTrial]]:
    return open_log(folder, f"{suite}.jsonl", LiberoTrial, has_header=True)


def find_changes(stored: Conditions, conditions: Conditions) -> list[str]:
    before = _comparable(stored)
    now = _comparable(conditions)
    return [name for name in now if before.get(name) != now[name]]


def _comparable(conditions: Conditions) -> Conditions:
    """Without what differs between releases and changes no trial."""
    comparable = dict(conditions)
    comparable.setdefault("pruning", "adp")  # format 1 had no other
    if "action_space" in conditions:
        space = ActionSpace.model_validate(conditions["action_space"])
        comparable["action_space"] = space.model_dump(exclude={"stats_keys"})
    if isinstance(conditions.get("gate"), dict):  # format 1 may list `signals`, which LIBERO's protocol never used
        comparable["gate"] = {name: value for name, value in conditions["gate"].items() if name != "signals"}
        comparable["gate"].setdefault("brief_guards", False)
    return comparable


def summarise(trials: list[LiberoTrial], instructions: list[str], visual_tokens: int) -> dict[str, Any]:
    kept: list[int | None] = []
    reasons: Counter[str] = Counter()
    trials_by_task: dict[int, list[LiberoTrial]] = {}
    exceptions = []
    for trial in trials:
        kept += trial.kept
        reasons.update(trial.reasons)
        trials_by_task.setdefault(trial.task, []).append(trial)
        if trial.error:
            exceptions.append({"task": trial.task, "trial": trial.number, "error": trial.error})
    tasks = []
    for task, of_task in sorted(trials_by_task.items()):
        tasks.append({"task": task, "instruction": instructions[task]} | _success(of_task))
    is_pruned = [count is not None for count in kept]
    dropped_shares = [0 if count is None else 1 - count / visual_tokens for count in kept]
    return _success(trials) | {
        "pruned_share": float(np.mean(is_pruned)) if kept else 0.0,
        "dropped_token_share": float(np.mean(dropped_shares)) if kept else 0.0,
        "reasons": dict(reasons),
        "tasks": tasks,
        "exceptions": exceptions,
    }


def _success(trials: list[LiberoTrial]) -> dict[str, Any]:
    successes = sum(trial.success for trial in trials)
    return {
        "episodes": len(trials),
        "successes": successes,
        "success_rate": successes / len(trials),
        "success_interval": wilson_interval(successes, len(trials)),
    }


def hub_name(suite: str) -> str:
    """The checkpoint behind the suite's published figures."""
    return f"moojink/openvla-7b-oft-finetuned-{suite.replace('_', '-')}"


def published(suite: str, adp_keep: float | None) -> list[dict[str, Any]]:
    """The unpruned baselines, and ADP's figure if the run pruned as they did."""
    rows = [("unpruned", OFT_PAPER, OFT_PERCENT), ("unpruned", ADP_PAPER, ADP_PERCENT[1.0])]
    if adp_keep in ADP_PERCENT and adp_keep < 1:
        rows.append((f"ADP at keep {adp_keep:g}", ADP_PAPER, ADP_PERCENT[adp_keep]))
    column = PUBLISHED_SUITES.index(suite)
    return [
        {"success_rate": round(percent[column] / 100, 3), "setting": setting, "source": source}
        for setting, source, percent in rows
    ]
