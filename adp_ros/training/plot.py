"""The loss plot."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullFormatter

from adp_ros.training.trainer import TrainingHistory

MAX_POINTS = 200  # each is the mean of a stretch of steps


def draw(path: Path, history: TrainingHistory) -> None:
    losses = np.array(history.losses)
    stretches = np.array_split(np.arange(len(losses)), min(len(losses), MAX_POINTS))
    last_steps = [stretch[-1] + 1 for stretch in stretches]
    mean_losses = [losses[stretch].mean() for stretch in stretches]

    figure = Figure(figsize=(7, 4))
    axes = figure.subplots(gridspec_kw={"left": 0.11, "right": 0.97, "bottom": 0.13, "top": 0.96})
    axes.plot(last_steps, mean_losses, label="training batches")
    if history.validations:
        steps, held_out_losses = zip(*history.validations, strict=True)
        axes.plot(steps, held_out_losses, "o-", markersize=4, label="held-out episodes")
    axes.set(xlabel="step", ylabel="L1 on normalised actions", yscale="log", xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), major_formatter=FormatStrFormatter("%g"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
