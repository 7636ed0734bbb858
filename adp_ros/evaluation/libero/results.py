"""LIBERO trials kept on disk, their summary, and the figures that others published."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from adp_ros.control.action_space import ActionSpace
from adp_ros.errors import AdpError
from adp_ros.evaluation.libero.protocol import Trial
from adp_ros.evaluation.lines import Lines, open_lines
from adp_ros.evaluation.outcomes import wilson

FORMAT = 1
PUBLISHED_SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
OFT_PAPER, OFT_PERCENT = "Kim et al., arXiv 2502.19645", (97.6, 98.4, 97.9, 94.5)
ADP_PAPER = "Pei et al., arXiv 2509.22093"
ADP_PERCENT = {  # by keep
    0.3: (97.6, 98.4, 97.4, 84.2),
    0.4: (98.2, 97.2, 96.6, 87.2),
    0.5: (99.4, 98.0, 96.4, 91.2),
    0.6: (98.8, 98.0, 95.8, 92.0),
    0.7: (99.0, 98.2, 96.8, 91.2),
    1.0: (98.6, 98.2, 96.6, 94.8),  # their own run of OFT
}


class Journal:
    """The finished trials by task and number. Its file has a line of conditions, then a line per trial."""

    def __init__(self, lines: Lines) -> None:
        self.trials: dict[tuple[int, int], Trial] = {}
        self._lines = lines

    def resume(self, conditions: dict[str, Any]) -> None:
        conditions = json.loads(json.dumps({"format": FORMAT} | conditions))
        try:
            before, *trials = self._lines.read() or [{"format": FORMAT}]
            is_empty = before["format"] == FORMAT and not trials
            changed = [name for name in conditions if _meaning(before, name) != _meaning(conditions, name)]
            self.trials = {} if changed else {(row["task"], row["number"]): Trial(**row) for row in trials}
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise AdpError(f"{self._lines.name} is not a run that we can resume. Choose another --out.") from error
        if is_empty:
            self._lines.forget()
            self._lines.add(conditions)
        elif changed:
            raise AdpError(
                f"{self._lines.name} was run with another {' and '.join(changed)}. "
                "Repeat its settings, or choose another --out."
            )

    def add(self, trial: Trial) -> None:
        self.trials[trial.task, trial.number] = trial
        if not trial.error:  # so that a resumed run tries it again
            self._lines.add(asdict(trial))


def _meaning(conditions: dict[str, Any], name: str) -> Any:
    """One condition, without what differs between releases and changes no trial."""
    value = conditions.get(name)
    if value and name == "action_space":
        return ActionSpace.model_validate(value).model_dump(exclude={"stats_keys"})
    if value and name == "gate":  # earlier files list `signals`, which LIBERO's protocol never used
        return {field: setting for field, setting in value.items() if field != "signals"}
    return value


@contextmanager
def open_journal(folder: Path | None, suite: str) -> Iterator[Journal]:
    with open_lines(folder, f"{suite}.jsonl") as lines:
        yield Journal(lines)


def summarise(trials: list[Trial], instructions: list[str], visual_tokens: int) -> dict[str, Any]:
    kept = [count for trial in trials for count in trial.kept] or [None]
    return _success(trials) | {
        "pruned_share": float(np.mean([count is not None for count in kept])),
        "dropped_token_share": float(np.mean([1 - count / visual_tokens if count else 0 for count in kept])),
        "reasons": dict(Counter(reason for trial in trials for reason in trial.reasons)),
        "tasks": [
            {"task": task, "instruction": instructions[task]} | _success([t for t in trials if t.task == task])
            for task in sorted({trial.task for trial in trials})
        ],
        "exceptions": [{"task": t.task, "trial": t.number, "error": t.error} for t in trials if t.error],
    }


def _success(trials: list[Trial]) -> dict[str, Any]:
    won, count = sum(trial.success for trial in trials), len(trials)
    return {"episodes": count, "successes": won, "success_rate": won / count, "success_interval": wilson(won, count)}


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
