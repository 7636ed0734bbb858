"""Profile reports as rows of text, for the terminal and the page alike, and as figures to hold to a budget."""

from collections.abc import Iterator
from typing import Any

from adp_ros.display.tables import Table
from adp_ros.errors import AdpError, unknown

SPREAD = ("p50", "p90", "p99", "max")
SPREADS = {
    "frame_to_command_ms": "frame to command",
    "model_ms": "model",
    "overhead_ms": "all but the model",
    "network_ms": "network, both ways",
    "update_period_ms": "action update period",
    "command_jitter_ms": "command jitter",
}
FIGURES = {
    "calls": ("calls", "{:.0f}"),
    "pruning.pruned_share": ("calls pruned", "{:.1%}"),
    "pruning.tokens_kept": ("tokens kept when pruned", "{:.0f}"),
    "pruning.llm_flops_saved": ("LLM FLOPs saved", "{:.1%}"),
    "pruning.model_time_saved": ("model time saved", "{:.1%}"),
    "network_share": ("the network's share", "{:.1%}"),
    "dropped_frames": ("dropped frames", "{:.0f}"),
    "missed_deadlines.chunks": ("late chunks", "{:.0f}"),
    "missed_deadlines.ticks": ("late ticks", "{:.0f}"),
    "task_time_s": ("task time, s", "{:.1f}"),
}
MAX_STOP_ROWS = 20


def figures(report: dict[str, Any]) -> dict[str, float]:
    """Every number, under its dotted path."""

    def walk(path: str, value: object) -> Iterator[tuple[str, float]]:
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from walk(f"{path}.{key}" if path else key, inner)
        elif isinstance(value, int | float):
            yield path, value

    return dict(walk("", {key: value for key, value in report.items() if key != "run"}))


def parse_budget(text: str) -> tuple[str, float]:
    name, _, limit = text.replace(":=", "=").replace("<=", "=").rpartition("=")
    try:
        return name.strip(), float(limit)
    except ValueError:
        raise AdpError(f"The budget '{text}' is not of the form NAME=MOST, like overhead_ms.p99=30.") from None


def misses(report: dict[str, Any], budgets: list[tuple[str, float]]) -> list[str]:
    found = figures(report)
    for name, _ in budgets:
        if name not in found:  # which must not pass as met
            raise unknown(
                "figure", name, [key for key in found if not key.startswith(("stages_ms.", "topics."))] or found
            )
    return [
        f"{name} is {found[name]:.4g}, over its budget of {most:g}."
        for name, most in budgets
        if not found[name] <= most
    ]


def of_one(report: dict[str, Any]) -> list[Table]:
    rates = [
        [name, str(t["count"]), f"{t['rate_hz']:.1f}", f"{t['jitter_ms']:.2f}"] for name, t in report["topics"].items()
    ]
    tables = [[["Topic", "count", "Hz", "jitter, ms"], *rates]]
    if "calls" not in report:
        return tables
    found, modes = figures(report), [mode for mode in ("full", "pruned") if mode in report["stages_ms"]]
    if modes:
        header = ["SimRollout, ms", *(f"{mode} {key}" if key == "p50" else key for mode in modes for key in SPREAD)]
        rows = [
            [stage, *(_cell(found, f"stages_ms.{mode}.{stage}.{key}") for mode in modes for key in SPREAD)]
            for stage in report["stages_ms"]["all"]
        ]
        tables.append([header, *rows])
    spreads = {name: label for name, label in SPREADS.items() if name in report}
    rows = [[label, *(_cell(found, f"{name}.{key}") for key in SPREAD)] for name, label in spreads.items()]
    tables.append([["Loop, ms", *SPREAD], *rows])
    shown = {name: how for name, how in FIGURES.items() if name.partition(".")[0] in report}
    tables.append([["Run", ""], *([label, _cell(found, name, form)] for name, (label, form) in shown.items())])
    if stops := report["stops"]:
        more = [[f"and {len(stops) - MAX_STOP_ROWS} more", ""]] * (len(stops) > MAX_STOP_ROWS)
        tables.append([["Stop", "at, s"], *([s["reason"], f"{s['at_s']:.1f}"] for s in stops[:MAX_STOP_ROWS]), *more])
    return tables


def of_two(a: dict[str, Any], b: dict[str, Any]) -> list[Table]:
    ours = [
        (f"{label} {key}, ms", f"{name}.{key}", "{:.1f}") for name, label in SPREADS.items() for key in ("p50", "p99")
    ]
    stages = (a.get("stages_ms") or b.get("stages_ms") or {}).get("all", {})
    ours += [(f"{stage} p50, ms", f"stages_ms.all.{stage}.p50", "{:.1f}") for stage in stages]
    ours += [(label, name, form) for name, (label, form) in FIGURES.items()]
    if "calls" not in a or "calls" not in b:
        ours += [(f"{topic}, Hz", f"topics.{topic}.rate_hz", "{:.1f}") for topic in a["topics"] | b["topics"]]
    first, second = figures(a), figures(b)
    change = {name: second[name] - first[name] for name in first.keys() & second.keys()}
    rows = [
        [label, _cell(first, name, form), _cell(second, name, form), _cell(change, name, form.replace(":", ":+"))]
        for label, name, form in ours
        if name in first or name in second
    ]
    one, other = (report.get("run", {}).get("settings", {}) for report in (a, b))
    differing = [[k, str(one[k]), str(other[k])] for k in one if k != "record" and other.get(k, one[k]) != one[k]]
    return [[["Figure", "A", "B", "B - A"], *rows], *([[["Setting", "A", "B"], *differing]] if differing else [])]


def _cell(found: dict[str, float], name: str, form: str = "{:.1f}") -> str:
    return form.format(found[name]) if name in found else "-"
