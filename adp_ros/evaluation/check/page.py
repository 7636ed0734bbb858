"""A check as a page, with plots of the predicted against the demonstrated actions."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adp_ros.bags.side_by_side import Answers
from adp_ros.control.poses import Array
from adp_ros.display import html_page
from adp_ros.evaluation.check import text
from adp_ros.evaluation.check.examples import TRAINED, Example, Examples

VALUE_LABELS = ("x, mm/s", "y, mm/s", "z, mm/s", "about x, °/s", "about y, °/s", "about z, °/s", "gripper")
VALUE_SCALES = np.array([1e3] * 3 + [np.degrees(1)] * 3 + [1])
MARKERS = "osD^v"


def write(path: Path, result: dict[str, Any], examples: Examples, answers: Array, clip_answers: Answers) -> None:
    """`answers` are the unpruned ones to the scattered examples, and `clip_answers` those to the clips."""
    with html_page.plot_style():
        action_plots = html_page.plots([_scatter(examples.scattered, answers), _clip(examples.clips, clip_answers)])
        speed_plot = html_page.plots([_speeds(result)])
    parts = [
        html_page.heading("Is the policy any good?"),
        html_page.paragraph(f"This is {result['checkpoint'] or 'the bundled policy'} on {result['data']}."),
        *map(html_page.paragraph, result["findings"]),
        html_page.table(text.task_table(result)),
        action_plots,
        html_page.heading("How fast can it safely run?"),
        *map(html_page.paragraph, [result["why"], *result["notes"], text.speed_legend(result)]),
        html_page.table(text.speed_table(result)),
        speed_plot,
    ]
    html_page.write(path, "adp check", parts)


def save_scatter(path: Path, examples: list[Example], answers: Array) -> None:
    with html_page.plot_style():
        _scatter(examples, answers).savefig(path, dpi=150)


def _scatter(examples: list[Example], answers: Array) -> Figure:
    """Of each chunk's first step. A perfect policy lies on the diagonal."""
    wanted = np.array([example.wanted[0] for example in examples]) * VALUE_SCALES
    predicted = answers[:, 0] * VALUE_SCALES
    is_trained = np.array([example.role == TRAINED for example in examples])
    figure = html_page.new_figure(6)
    for value, label in enumerate(VALUE_LABELS):
        axes = figure.add_subplot(3, 3, value + 1, title=label)
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.6)
        for chosen, colour, name in ((is_trained, "silver", "trained on"), (~is_trained, "C0", "not trained on")):
            if chosen.any():
                axes.plot(wanted[chosen, value], predicted[chosen, value], ".", color=colour, markersize=2, label=name)
    if is_trained.any():
        figure.legend(*axes.get_legend_handles_labels(), loc="lower right", bbox_to_anchor=(0.9, 0.15), markerscale=4)
    figure.supxlabel("in the data")
    figure.supylabel("predicted")
    return figure


def _clip(clips: list[Example], answers: Answers) -> Figure:
    """The first clip, over time."""
    first, *others = clips
    clip = [first, *takewhile(lambda example: not example.moment.fresh, others)]
    times_s = [example.moment.stamp_s - first.moment.stamp_s for example in clip]
    wanted = np.array([example.wanted[0] for example in clip]) * VALUE_SCALES
    predicted = np.array(answers.actions[: len(clip)])[:, 0] * VALUE_SCALES
    figure = html_page.new_figure(6)
    all_axes = figure.subplots(4, sharex=True)
    for axes, value in zip(all_axes, (0, 1, 2, 6), strict=True):
        axes.plot(times_s, wanted[:, value], color="grey", label="in the data")
        axes.plot(times_s, predicted[:, value], color="C0", label="predicted")
        axes.set(ylabel=VALUE_LABELS[value])
    all_axes[0].set(title=f"{first.episode} ({text.ROLES[first.role]})")
    all_axes[-1].set(xlabel="s")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _speeds(result: dict[str, Any]) -> Figure:
    rows = result["rows"]
    methods = list(dict.fromkeys(text.method_name(row) for row in rows))
    dtypes = list(dict.fromkeys(row["dtype"] for row in rows))
    figure = html_page.new_figure(4.6)
    axes = figure.subplots()
    for row in rows:
        worst = max(row["coarse_deviation"] or 0, row["fine_deviation"] or 0)
        colour = f"C{methods.index(text.method_name(row))}"
        axes.plot(row["mean_ms"], worst, MARKERS[dtypes.index(row["dtype"])], color=colour)
        if row == result["chosen"]:
            axes.plot(row["mean_ms"], worst, "ko", markersize=14, fillstyle="none", label="chosen")
    for number, method in enumerate(methods):
        axes.plot([], [], color=f"C{number}", linewidth=4, label=method)
    for marker, dtype in zip(MARKERS, dtypes, strict=False):
        axes.plot([], [], marker, color="grey", label=dtype)
    axes.axhline(result["deviation_limit"], color="grey", linestyle="--", label="the limit")
    axes.set(xlabel="mean time of a call, ms", ylabel="the larger deviation, L1")
    figure.legend(loc="outside lower center", ncols=4)
    return figure
