"""A profile as one HTML page that needs nothing else."""

import io
from html import escape
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adp_ros.bags.tables import Report, prefixes, remarks, report_tables
from adp_ros.bags.timeline import STAGE_ENDS, Timeline
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.ros import topics

COLOURS = {"full": "#2563a8", "pruned": "#d9730d"}
MAX_POINTS = 1500
MAX_PATH_POINTS = 15_000
BAR_HEIGHT = 0.4
PLOT_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}
NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
HEAD = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>adp profile</title>'
STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 1150px; margin: 1.5em auto; padding: 0 1em; color: #222 }
h1 { font-size: 1.3em; overflow-wrap: anywhere } svg { width: 100%; height: auto }
table { display: inline-table; vertical-align: top; border-collapse: collapse; margin: 0 2.5em 1.5em 0 }
td, th { padding: .15em .6em; text-align: right; font-variant-numeric: tabular-nums }
td:first-child, th:first-child { text-align: left; padding-left: 0 } th { border-bottom: 1px solid #888 }
"""


def write_page(path: Path, runs: list[tuple[Report, Timeline | None]]) -> None:
    """Of one run, or of two that are compared."""
    try:
        path.write_text(_render(runs), encoding="utf-8", errors="replace")
    except OSError as error:
        raise AdpError(f"Cannot write the page {path} ({error.strerror}). Choose another --html.") from error


def _render(runs: list[tuple[Report, Timeline | None]]) -> str:
    reports = [report for report, _ in runs]
    parts = []
    for (report, timeline), prefix in zip(runs, prefixes(reports), strict=True):
        parts.append(f"<h1>{prefix}{escape(report['bag'])}</h1>")
        parts += [f"<p>{escape(remark)}</p>" for remark in remarks(report)]
        if timeline:
            parts.append(_plots(report, timeline))
    for header, *rows in report_tables(reports):
        body = "".join(_row("td", row) for row in rows)
        parts.append(f"<table>{_row('th', header)}{body}</table>")
    return f'<!doctype html><html lang="en">{HEAD}<style>{STYLE}</style>\n' + "\n".join(parts) + "</html>\n"


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _plots(report: Report, timeline: Timeline) -> str:
    calls = timeline.calls()
    calls["time_s"] = calls["stamp_s"] - calls["stamp_s"][0]
    file = io.StringIO()
    with matplotlib.rc_context(PLOT_STYLE):
        figure = Figure(figsize=(11.5, 6.4), layout="constrained")
        (waterfall, latency), (path, gate) = figure.subplots(2, 2, width_ratios=[2, 3])
        _waterfall(waterfall, report["stages_ms"])
        _latency(latency, calls)
        _gate(gate, calls, timeline.reasons)
        _path(path, timeline)
        figure.savefig(file, format="svg", metadata=NO_METADATA)
    svg = file.getvalue()
    return svg[svg.index("<svg") :]  # without the XML declaration, which has no place inside a page


def _waterfall(axes: Axes, stages_ms: dict[str, Any]) -> None:
    for offset, (mode, colour) in zip((-BAR_HEIGHT / 2, BAR_HEIGHT / 2), COLOURS.items(), strict=True):
        if mode in stages_ms:
            means_ms = np.array([stages_ms[mode][stage]["mean"] for stage in STAGE_ENDS])
            rows = np.arange(len(means_ms)) + offset
            axes.barh(rows, means_ms, BAR_HEIGHT, left=means_ms.cumsum() - means_ms, color=colour, label=mode)
            axes.legend()
    axes.set_yticks(range(len(STAGE_ENDS)), list(STAGE_ENDS))
    axes.invert_yaxis()
    axes.set(title="From capture to first command", xlabel="mean, ms")


def _latency(axes: Axes, calls: dict[str, Array]) -> None:
    total_ms = np.nan_to_num(calls["tick"], nan=-1)
    # Each bin shows its slowest call, so that thinning hides no spike.
    worst = np.array([indices[total_ms[indices].argmax()] for indices in _bins(len(total_ms))])
    for mode, colour in COLOURS.items():
        shown = worst[calls["pruned"][worst] == (mode == "pruned")]
        axes.plot(calls["time_s"][shown], calls["tick"][shown], ".", color=colour, markersize=4, label=mode)
    axes.plot(calls["time_s"][worst], calls["model_ms"][worst], color="grey", linewidth=0.8, label="model alone")
    axes.set(title="Frame to command", xlabel="s", ylabel="ms", ylim=(0, None))
    axes.legend(ncols=3, loc="lower right")


def _gate(axes: Axes, calls: dict[str, Array], reasons: list[str]) -> None:
    shown = np.array([indices[0] for indices in _bins(len(calls["time_s"]))])
    time_s = calls["time_s"][shown]
    travel_cm = 100 * calls["delta_m"][shown]
    pruned = calls["pruned"][shown]
    shading = {"step": "post", "color": COLOURS["pruned"], "alpha": 0.18, "linewidth": 0, "label": "pruned"}
    axes.fill_between(time_s, 0, pruned, transform=axes.get_xaxis_transform(), **shading)  # type: ignore[arg-type]
    for number, reason in enumerate(reasons):
        has_reason = calls["reason"][shown] == number
        axes.plot(time_s[has_reason], travel_cm[has_reason], ".", markersize=4, label=reason)
    axes.set(title="The gate: last window's travel δ, and each call's reason", xlabel="s", ylabel="cm")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _path(axes: Axes, timeline: Timeline) -> None:
    paths_m = {name: np.frombuffer(values, np.float32).reshape(-1, 3) for name, values in timeline.paths_m.items()}
    across, up = _widest_axes(paths_m[topics.MEASURED_POSE])
    for (name, path_m), line in zip(paths_m.items(), ("--", "-"), strict=True):
        stride = len(path_m) // MAX_PATH_POINTS + 1
        shown_m = path_m[::stride]
        axes.plot(shown_m[:, across], shown_m[:, up], line, linewidth=1, label=name.removesuffix("_pose"))
    axes.set(title="The tool's path", xlabel=f"{'xyz'[across]}, m", ylabel=f"{'xyz'[up]}, m")
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend()


def _widest_axes(path_m: Array) -> list[int]:
    """The two along which the tool moved most."""
    if not len(path_m):
        return [0, 1]
    by_extent = np.ptp(path_m, axis=0).argsort().tolist()
    return sorted(by_extent[1:])


def _bins(count: int) -> list[Array]:
    """The indices up to `count`, in no more groups than a plot has points."""
    return np.array_split(np.arange(count), min(count, MAX_POINTS))
