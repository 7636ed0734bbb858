"""Profile reports as rows of text, for the terminal and the page alike."""

from typing import Any

from adp_ros.display.tables import Table

Report = dict[str, Any]  # of one bag, as `profile` makes it
PERCENTILES = ("p50", "p90", "p99", "max")
SPREAD_LABELS = {
    "frame_to_command_ms": "frame to command",
    "model_ms": "model",
    "overhead_ms": "all but the model",
    "network_ms": "network, both ways",
    "update_period_ms": "action update period",
    "command_jitter_ms": "command jitter",
}
RUN_FIGURES = {  # each with its label and its format
    "calls": ("calls", ".0f"),
    "pruning.pruned_share": ("calls pruned", ".1%"),
    "pruning.tokens_kept": ("tokens kept when pruned", ".0f"),
    "pruning.llm_flops_saved": ("LLM FLOPs saved", ".1%"),
    "pruning.model_time_saved": ("model time saved", ".1%"),
    "network_share": ("the network's share", ".1%"),
    "dropped_frames": ("dropped frames", ".0f"),
    "missed_deadlines.chunks": ("late chunks", ".0f"),
    "missed_deadlines.ticks": ("late ticks", ".0f"),
    "episodes": ("episodes", ".0f"),
    "successes": ("successes", ".0f"),
    "task_time_s": ("task time, s", ".1f"),
}
MAX_STOP_ROWS = 20


def figures(report: Report) -> dict[str, float]:
    """Every number, under its dotted path."""
    measured = {name: value for name, value in report.items() if name != "run"}
    return _numbers(measured, prefix="")


def report_tables(reports: list[Report]) -> list[Table]:
    """Those of one report, or the comparison of two."""
    if len(reports) == 2:
        tables = [_comparison(reports[0], reports[1]), _differing_settings(reports[0], reports[1])]
    elif "calls" in reports[0]:
        report = reports[0]
        tables = [_topics(report), _stages(report), _loop(report), _run(report), _stops(report)]
    else:
        tables = [_topics(reports[0])]
    first, *others = tables
    return [first, *(table for table in others if len(table) > 1)]


def changes_table(changes: dict[str, Any]) -> Table:
    """Of what `comparison.compare` found."""
    table = [["Mean", "A", "B", "B - A", "95 % interval", "verdict"]]
    for label, change in changes.items():
        interval = "too few" if change["interval"] is None else "{:+.1f} to {:+.1f}".format(*change["interval"])
        values = [f"{change['a']:.1f}", f"{change['b']:.1f}", f"{change['b'] - change['a']:+.1f}"]
        table.append([label, *values, interval, change["verdict"]])
    return table


def prefixes(reports: list[Report]) -> list[str]:
    """What tells the lines of two reports apart."""
    return ["A: ", "B: "] if len(reports) == 2 else [""]


def remarks(report: Report) -> list[str]:
    if "bottleneck" in report:
        return [*report["notes"], report["bottleneck"]]
    return list(report["notes"])


def _topics(report: Report) -> Table:
    table = [["Topic", "count", "Hz", "jitter, ms"]]
    for name, topic in report["topics"].items():
        table.append([name, str(topic["count"]), f"{topic['rate_hz']:.1f}", f"{topic['jitter_ms']:.2f}"])
    return table


def _stages(report: Report) -> Table:
    found = figures(report)
    modes = [mode for mode in ("full", "pruned") if mode in report["stages_ms"]]
    header = ["Stage, ms"]
    for mode in modes:
        header += [f"{mode} {PERCENTILES[0]}", *PERCENTILES[1:]]
    table = [header]
    for stage in report["stages_ms"].get("all", {}):
        row = [stage]
        for mode in modes:
            row += _percentile_cells(found, f"stages_ms.{mode}.{stage}")
        table.append(row)
    return table


def _loop(report: Report) -> Table:
    found = figures(report)
    table = [["Loop, ms", *PERCENTILES]]
    for name, label in SPREAD_LABELS.items():
        if name in report:
            table.append([label, *_percentile_cells(found, name)])
    return table


def _run(report: Report) -> Table:
    found = figures(report)
    table = [["Run", ""]]
    for name, (label, form) in RUN_FIGURES.items():
        if name.partition(".")[0] in report:
            table.append([label, _cell(found, name, form)])
    return table


def _stops(report: Report) -> Table:
    stops = report["stops"]
    table = [["Stop", "at, s"]]
    for stop in stops[:MAX_STOP_ROWS]:
        table.append([stop["reason"], f"{stop['at_s']:.1f}"])
    if len(stops) > MAX_STOP_ROWS:
        table.append([f"and {len(stops) - MAX_STOP_ROWS} more", ""])
    return table


def _comparison(a: Report, b: Report) -> Table:
    of_a = figures(a)
    of_b = figures(b)
    changes = {name: of_b[name] - of_a[name] for name in of_a.keys() & of_b.keys()}
    table = [["Figure", "A", "B", "B - A"]]
    for name, (label, form) in _compared_figures(a, b).items():
        if name in of_a or name in of_b:
            table.append([label, _cell(of_a, name, form), _cell(of_b, name, form), _cell(changes, name, f"+{form}")])
    return table


def _compared_figures(a: Report, b: Report) -> dict[str, tuple[str, str]]:
    """In the form of RUN_FIGURES."""
    compared = {}
    for name, label in SPREAD_LABELS.items():
        for percentile in ("p50", "p99"):
            compared[f"{name}.{percentile}"] = (f"{label} {percentile}, ms", ".1f")
    stages_ms = a.get("stages_ms") or b.get("stages_ms") or {}
    for stage in stages_ms.get("all", {}):
        compared[f"stages_ms.all.{stage}.p50"] = (f"{stage} p50, ms", ".1f")
    compared |= RUN_FIGURES
    if "calls" not in a or "calls" not in b:  # another program's bag has only its topics' rates
        for topic in a["topics"] | b["topics"]:
            compared[f"topics.{topic}.rate_hz"] = (f"{topic}, Hz", ".1f")
    return compared


def _differing_settings(a: Report, b: Report) -> Table:
    of_a = _settings_and_code(a)
    of_b = _settings_and_code(b)
    table = [["Setting", "A", "B"]]
    for name in of_a:
        if name != "record" and name in of_b and of_a[name] != of_b[name]:
            table.append([name, str(of_a[name]), str(of_b[name])])
    return table


def _settings_and_code(report: Report) -> dict[str, Any]:
    """A lab's gate or pruning method shows with the hash of its file, so that an edit counts as a difference."""
    run = report.get("run", {})
    return dict(run.get("settings", {}) | run.get("code", {}))


def _numbers(tree: dict[str, Any], prefix: str) -> dict[str, float]:
    numbers: dict[str, float] = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            numbers |= _numbers(value, f"{prefix}{name}.")
        elif isinstance(value, int | float):
            numbers[prefix + name] = value
    return numbers


def _percentile_cells(found: dict[str, float], name: str) -> list[str]:
    return [_cell(found, f"{name}.{percentile}", ".1f") for percentile in PERCENTILES]


def _cell(found: dict[str, float], name: str, form: str) -> str:
    return format(found[name], form) if name in found else "-"
