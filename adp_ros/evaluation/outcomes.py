"""What came of episodes, simulated or real: a file that a run resumes from, and the table with its intervals."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from adp_ros.errors import AdpError
from adp_ros.evaluation.lines import Lines

FORMAT = 1


class Outcome(NamedTuple):
    setting: str  # a fingerprint of all that decides the episode but its task and seed
    task: str
    seed: int  # the same for the episodes that are paired
    outcome: str  # success, or what happened instead
    time_s: float
    calls: int
    pruned_calls: int
    dropped_calls: float  # the sum over calls of the share of visual tokens that was dropped
    llm_gflops: float
    wall_s: float
    reasons: dict[str, int]


class Ledger:
    """The finished episodes, by setting, task and seed."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        try:
            rows = lines.read()
            if any(row.pop("format") != FORMAT for row in rows):
                raise ValueError("it has a newer format")
            self.known = {outcome[:3]: outcome for outcome in (Outcome(**row) for row in rows)}
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise AdpError(f"Cannot go on from {lines.name}: {error}. Choose another --out.") from error

    def add(self, outcome: Outcome) -> None:
        self.known[outcome[:3]] = outcome
        self._lines.add({"format": FORMAT} | outcome._asdict())


def summarise(outcomes: list[Outcome], baseline: list[Outcome] | None = None) -> dict[str, Any]:
    """With a baseline, also the change over the same tasks and seeds. Intervals are 95 %."""
    times_s = [o.time_s for o in outcomes if o.outcome == "success"]
    calls = max(sum(o.calls for o in outcomes), 1)
    summary = {
        "episodes": len(outcomes),
        "success_rate": len(times_s) / len(outcomes),
        "success_interval": wilson(len(times_s), len(outcomes)),
        "tasks": {
            task: float(np.mean([o.outcome == "success" for o in outcomes if o.task == task]))
            for task in dict.fromkeys(o.task for o in outcomes)
        },
        "task_time_s": float(np.mean(times_s)) if times_s else None,
        "pruned_share": sum(o.pruned_calls for o in outcomes) / calls,
        "dropped_token_share": sum(o.dropped_calls for o in outcomes) / calls,
        "llm_gflops": sum(o.llm_gflops for o in outcomes) / calls,
        "llm_gflop_s": sum(o.llm_gflops for o in outcomes) / max(sum(o.time_s for o in outcomes), 1e-9),
        "simulated_s": sum(o.time_s for o in outcomes),
        "episode_wall_s": float(np.mean([o.wall_s for o in outcomes])),
        "reasons": dict(sum((Counter(o.reasons) for o in outcomes), Counter[str]()).most_common()),
        "failures": {f"{o.task} {o.seed}": o.outcome for o in outcomes if o.outcome != "success"},
    }
    others = {(o.task, o.seed): o for o in baseline or []}
    pairs = [(o, others[o.task, o.seed]) for o in outcomes if (o.task, o.seed) in others]
    return summary | _paired(pairs) if pairs else summary


def wilson(successes: int, count: int) -> list[float]:
    return list(map(float, stats.binomtest(successes, count).proportion_ci(method="wilson")))


def _paired(pairs: list[tuple[Outcome, Outcome]]) -> dict[str, Any]:
    won = np.array([[o.outcome == "success" for o in pair] for pair in pairs])
    gained, lost = int((won[:, 0] > won[:, 1]).sum()), int((won[:, 0] < won[:, 1]).sum())
    # Bonett and Price's interval, which stays honest when few pairs differ, or none.
    more, fewer = (gained + 1) / (len(pairs) + 2), (lost + 1) / (len(pairs) + 2)
    margin = stats.norm.ppf(0.975) * np.sqrt((more + fewer - (more - fewer) ** 2) / (len(pairs) + 2))
    times_s = np.array([[o.time_s for o in pair] for pair in pairs])[won.all(axis=1)].sum(axis=0)
    return {
        "success_change": (gained - lost) / len(pairs),
        "success_change_interval": np.clip([more - fewer - margin, more - fewer + margin], -1, 1).tolist(),
        "time_change": float(times_s[0] / times_s[1] - 1) if times_s[1] else None,  # where both succeeded
    }


def table(summaries: dict[str, dict[str, Any]]) -> list[list[str]]:
    rows = [
        ["Setting", "n", "Success, %", "Change, points", "Time, s", "Change", "Pruned", "Dropped", "GFLOP/s", "Wall, s"]
    ]
    for name, s in summaries.items():
        low, high = s["success_interval"]
        change = ""
        if "success_change" in s:
            worst, best = s["success_change_interval"]
            change = f"{100 * s['success_change']:+.1f} ({100 * worst:+.1f} to {100 * best:+.1f})"
        rows.append(
            [
                name,
                str(s["episodes"]),
                f"{100 * s['success_rate']:.1f} ({100 * low:.0f}-{100 * high:.0f})",
                change,
                "" if s["task_time_s"] is None else f"{s['task_time_s']:.1f}",
                "" if s.get("time_change") is None else f"{s['time_change']:+.0%}",
                *(f"{s['pruned_share']:.0%}", f"{s['dropped_token_share']:.0%}", f"{s['llm_gflop_s']:.3g}"),
                f"{s['episode_wall_s']:.1f}",
            ]
        )
    return rows
