"""A profile as one HTML page that needs nothing else."""

import io
from html import escape
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adp_ros.bags.timeline import STAGE_ENDS, Timeline
from adp_ros.control.poses import Array
from adp_ros.display.tables import Table
from adp_ros.ros import topics

COLOURS = {"full": "#2563a8", "pruned": "#d9730d"}
MAX_POINTS = 1500
STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 1150px; margin: 1.5em auto; padding: 0 1em; color: #222 }
h1 { font-size: 1.3em; overflow-wrap: anywhere } svg { width: 100%; height: auto }
table { display: inline-table; vertical-align: top; border-collapse: collapse; margin: 0 2.5em 1.5em 0 }
td, th { padding: .15em .6em; text-align: right; font-variant-numeric: tabular-nums }
td:first-child, th:first-child { text-align: left; padding-left: 0 } th { border-bottom: 1px solid #888 }
"""


def render(runs: list[tuple[dict[str, Any], Timeline | None]], tables: list[Table]) -> str:
    parts = []
    for (report, timeline), letter in zip(runs, ["A: ", "B: "] if len(runs) > 1 else [""], strict=True):
        parts.append(f"<h1>{letter}{escape(report['bag'])}</h1>")
        parts += [f"<p>{escape(line)}</p>" for line in [*report["notes"], report.get("bottleneck")] if line]
        if timeline:
            parts.append(_plots(report, timeline))
    for header, *rows in tables:
        lines = [_row("th", header), *(_row("td", row) for row in rows)]
        parts.append(f"<table>{''.join(lines)}</table>")
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>adp profile</title>'
    return f'<!doctype html><html lang="en">{head}<style>{STYLE}</style>\n' + "\n".join(parts) + "</html>\n"


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _plots(report: dict[str, Any], timeline: Timeline) -> str:
    calls = timeline.calls()
    calls["time_s"] = calls["stamp_s"] - calls["stamp_s"][0]
    style = {"svg.fonttype": "none", "text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style | {"font.size": 9, "axes.titlelocation": "left", "legend.frameon": False}):
        figure = Figure(figsize=(11.5, 6.4), layout="constrained")
        (waterfall, latency), (path, gate) = figure.subplots(2, 2, width_ratios=[2, 3])
        _waterfall(waterfall, report["stages_ms"])
        _latency(latency, calls)
        _gate(gate, calls, timeline.reasons)
        _path(path, timeline)
        figure.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def _waterfall(axes: Axes, stages_ms: dict[str, Any]) -> None:
    for offset, (mode, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
        if mode in stages_ms:
            means_ms = np.array([stages_ms[mode][stage]["mean"] for stage in STAGE_ENDS])
            rows = np.arange(len(means_ms)) + offset
            axes.barh(rows, means_ms, 0.4, left=means_ms.cumsum() - means_ms, color=colour, label=mode)
            axes.legend()
    axes.set_yticks(range(len(STAGE_ENDS)), list(STAGE_ENDS))
    axes.invert_yaxis()
    axes.set(title="From capture to first command", xlabel="mean, ms")


def _latency(axes: Axes, calls: dict[str, Array]) -> None:
    total_ms = np.nan_to_num(calls["tick"], nan=-1)
    worst = np.array([part[total_ms[part].argmax()] for part in _parts(len(total_ms))])  # thinning must hide no spike
    for mode, colour in COLOURS.items():
        shown = worst[calls["pruned"][worst] == (mode == "pruned")]
        axes.plot(calls["time_s"][shown], calls["tick"][shown], ".", color=colour, markersize=4, label=mode)
    axes.plot(calls["time_s"][worst], calls["model_ms"][worst], color="grey", linewidth=0.8, label="model alone")
    axes.set(title="Frame to command", xlabel="s", ylabel="ms", ylim=(0, None))
    axes.legend(ncols=3, loc="lower right")


def _gate(axes: Axes, calls: dict[str, Array], reasons: list[str]) -> None:
    thin = np.array([part[0] for part in _parts(len(calls["time_s"]))])
    time_s, delta_m, pruned, reason = (calls[key][thin] for key in ("time_s", "delta_m", "pruned", "reason"))
    shading = {"step": "post", "color": COLOURS["pruned"], "alpha": 0.18, "linewidth": 0, "label": "pruned"}
    axes.fill_between(time_s, 0, pruned, transform=axes.get_xaxis_transform(), **shading)  # type: ignore[arg-type]
    for i, name in enumerate(reasons):
        axes.plot(time_s[reason == i], 100 * delta_m[reason == i], ".", markersize=4, label=name)
    axes.set(title="The gate: last window's travel δ, and each call's reason", xlabel="s", ylabel="cm")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _path(axes: Axes, timeline: Timeline) -> None:
    paths_m = {name: np.frombuffer(values, np.float32).reshape(-1, 3) for name, values in timeline.paths_m.items()}
    measured_m = paths_m[topics.MEASURED_POSE]
    across, up = np.sort(np.ptp(measured_m, axis=0).argsort()[1:]) if len(measured_m) else (0, 1)  # where it moved most
    for (name, path_m), line in zip(paths_m.items(), ("--", "-"), strict=True):
        shown_m = path_m[:: len(path_m) // (10 * MAX_POINTS) + 1]
        axes.plot(shown_m[:, across], shown_m[:, up], line, linewidth=1, label=name.removesuffix("_pose"))
    axes.set(title="The tool's path", xlabel=f"{'xyz'[across]}, m", ylabel=f"{'xyz'[up]}, m")
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend()


def _parts(count: int) -> list[Array]:
    return np.array_split(np.arange(count), min(count, MAX_POINTS))
