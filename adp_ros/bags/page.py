"""A profile as a page. Two runs are drawn one above the other, on the same axes and scales."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adp_ros.bags.tables import Report, changes_table, prefixes, remarks, report_tables
from adp_ros.bags.timeline import STAGE_ENDS, Timeline
from adp_ros.control.poses import Array
from adp_ros.display import html_page
from adp_ros.ros import topics

COLOURS = {"full": "#2563a8", "pruned": "#d9730d"}
MAX_POINTS = 1500
MAX_PATH_POINTS = 15_000
BAR_HEIGHT = 0.4
RUN_HEIGHT_INCHES = 2.6
LEGEND_HEIGHT_INCHES = 0.8


class DrawnRun(NamedTuple):
    prefix: str  # tells two runs apart
    report: Report
    timeline: Timeline
    calls: dict[str, Array]


def write_profile(path: Path, runs: list[tuple[Report, Timeline | None]], result: dict[str, Any]) -> None:
    """Of one run, or of two with the `result` of their comparison."""
    reports = [report for report, _ in runs]
    parts = []
    drawn = []
    for (report, timeline), prefix in zip(runs, prefixes(reports), strict=True):
        parts.append(html_page.heading(prefix + report["bag"]))
        parts += [html_page.paragraph(remark) for remark in remarks(report)]
        if timeline:
            calls = timeline.calls()
            calls["time_s"] = calls["stamp_s"] - calls["stamp_s"][0]
            drawn.append(DrawnRun(prefix, report, timeline, calls))
    if "verdict" in result:
        parts += [html_page.heading("Verdict"), html_page.paragraph(result["verdict"])]
    if result.get("changes"):
        parts.append(html_page.table(changes_table(result["changes"])))
    if drawn:
        with html_page.plot_style():
            parts.append(html_page.plots(_figures(drawn)))
    parts += [html_page.table(table) for table in report_tables(reports)]
    html_page.write(path, "adp profile", parts)


def _figures(runs: list[DrawnRun]) -> list[Figure]:
    reasons = sorted({reason for run in runs for reason in run.timeline.reasons})
    measured_m = np.concatenate([_path_m(run.timeline, topics.MEASURED_POSE) for run in runs])
    return [
        _figure(runs, "From capture to first command", _waterfall),
        _figure(runs, "Frame to command", _latency),
        _figure(runs, "The tool's path", partial(_path, _widest_axes(measured_m))),
        _figure(runs, "The last window's travel δ, and each call's reason", partial(_gate, reasons)),
    ]


def _figure(runs: list[DrawnRun], title: str, draw: Callable[[Axes, DrawnRun], None]) -> Figure:
    figure = html_page.new_figure(len(runs) * RUN_HEIGHT_INCHES + LEGEND_HEIGHT_INCHES)
    all_axes = figure.subplots(len(runs), sharex=True, sharey=True, squeeze=False)[:, 0]
    legend: dict[str, Any] = {}
    for axes, run in zip(all_axes, runs, strict=True):
        draw(axes, run)
        axes.set_title(run.prefix + title)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=4, markerscale=2)
    return figure


def _waterfall(axes: Axes, run: DrawnRun) -> None:
    stages_ms = run.report["stages_ms"]
    for offset, (mode, colour) in zip((-BAR_HEIGHT / 2, BAR_HEIGHT / 2), COLOURS.items(), strict=True):
        if mode in stages_ms:
            means_ms = np.array([stages_ms[mode][stage]["mean"] for stage in STAGE_ENDS])
            rows = np.arange(len(means_ms)) + offset
            axes.barh(rows, means_ms, BAR_HEIGHT, left=means_ms.cumsum() - means_ms, color=colour, label=mode)
    axes.set_yticks(range(len(STAGE_ENDS)), list(STAGE_ENDS))
    axes.yaxis.set_inverted(True)
    axes.set(xlabel="mean, ms")


def _latency(axes: Axes, run: DrawnRun) -> None:
    calls = run.calls
    total_ms = np.nan_to_num(calls["tick"], nan=-1)
    # Each bin shows its slowest call, so that thinning hides no spike.
    worst = np.array([indices[total_ms[indices].argmax()] for indices in _bins(len(total_ms))])
    for mode, colour in COLOURS.items():
        shown = worst[calls["pruned"][worst] == (mode == "pruned")]
        axes.plot(calls["time_s"][shown], calls["tick"][shown], ".", color=colour, markersize=4, label=mode)
    axes.plot(calls["time_s"][worst], calls["model_ms"][worst], color="grey", linewidth=0.8, label="model alone")
    axes.update_datalim([(0, 0)])  # a fixed limit would hide the other run's slower calls
    axes.set(xlabel="s", ylabel="ms")


def _gate(reasons: list[str], axes: Axes, run: DrawnRun) -> None:
    calls = run.calls
    shown = np.array([indices[0] for indices in _bins(len(calls["time_s"]))])
    time_s = calls["time_s"][shown]
    travel_cm = 100 * calls["delta_m"][shown]
    pruned = calls["pruned"][shown]
    shading = {"step": "post", "color": COLOURS["pruned"], "alpha": 0.18, "linewidth": 0, "label": "pruned"}
    axes.fill_between(time_s, 0, pruned, transform=axes.get_xaxis_transform(), **shading)  # type: ignore[arg-type]
    for number, reason in enumerate(run.timeline.reasons):
        has_reason = calls["reason"][shown] == number
        colour = f"C{reasons.index(reason)}"
        axes.plot(time_s[has_reason], travel_cm[has_reason], ".", color=colour, markersize=4, label=reason)
    axes.set(xlabel="s", ylabel="cm")


def _path(plane: list[int], axes: Axes, run: DrawnRun) -> None:
    across, up = plane
    for topic, line in zip(run.timeline.paths_m, ("--", "-"), strict=True):
        path_m = _path_m(run.timeline, topic)
        stride = len(path_m) // MAX_PATH_POINTS + 1
        shown_m = path_m[::stride]
        axes.plot(shown_m[:, across], shown_m[:, up], line, linewidth=1, label=topic.removesuffix("_pose"))
    axes.set(xlabel=f"{'xyz'[across]}, m", ylabel=f"{'xyz'[up]}, m")
    axes.set_aspect("equal", adjustable="box")


def _path_m(timeline: Timeline, topic: str) -> Array:
    return np.frombuffer(timeline.paths_m[topic], np.float32).reshape(-1, 3)


def _widest_axes(path_m: Array) -> list[int]:
    """The two along which the tool moved most."""
    if not len(path_m):
        return [0, 1]
    by_extent = np.ptp(path_m, axis=0).argsort().tolist()
    return sorted(by_extent[1:])


def _bins(count: int) -> list[Array]:
    """The indices up to `count`, in no more groups than a plot has points."""
    return np.array_split(np.arange(count), min(count, MAX_POINTS))
