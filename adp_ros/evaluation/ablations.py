"""The paper's ablations and ours, as one table and one plot."""

import csv
from pathlib import Path

from adp_ros.evaluation.evaluator import Evaluator
from adp_ros.evaluation.outcomes import Summary, summarise, table
from adp_ros.evaluation.rollout import Scene
from adp_ros.evaluation.variants import Variant, control_gate, unpruned

BASELINE = "unpruned"
OURS = "guarded"
PAPER = {"gate": "paper", "keep": 0.5}
OTHER_KEEPS = (0.3, 0.4, 0.6, 0.75)
DEEPEST_SCORING_LAYER = 4
STRESSES = ("moved", "held")
MARKERS = "osD^vP*X<>"

Variants = dict[str, Variant]  # by the name of their row


def run(evaluator: Evaluator, scenes: list[Scene], out: Path) -> dict[str, Summary]:
    """Writes ablations.csv and ablations.png in `out`."""
    ours = summarise(evaluator.run({OURS: Variant({"gate": OURS})}, scenes)[OURS])
    plotted_groups = [
        _gates(round(ours["pruned_share"], 2), evaluator.keep),
        _paper_gates(),
        _rankings(evaluator.player.policy.shape.layers),
        _playbacks(),
    ]
    variants: Variants = {}
    for group in [*plotted_groups, _stresses()]:
        variants |= group
    outcomes = evaluator.run(variants, scenes)

    summaries = {}
    for name, variant in variants.items():
        baseline = BASELINE if variant.stress == "none" else f"{BASELINE}, {variant.stress}"
        summaries[name] = summarise(outcomes[name], None if name == baseline else outcomes[baseline])
    with (out / "ablations.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(table(summaries))
    _plot(plotted_groups, summaries, out / "ablations.png")
    return summaries


def _gates(pruned_share: float, keep: float) -> Variants:
    """The controls prune as often and as much as our gate did."""
    return {
        BASELINE: unpruned(),
        OURS: Variant({"gate": OURS}),
        "always pruned": control_gate("random", 1.0, keep),
        "periodic windows": control_gate("periodic", pruned_share, keep),
        "random windows": control_gate("random", pruned_share, keep),
    }


def _paper_gates() -> Variants:
    variants = {
        "paper, keep 0.5": Variant(PAPER),
        "paper, mean": Variant(PAPER, {"rule": "mean"}),
        "paper, path": Variant(PAPER, {"distance": "path"}),
        "paper, measured": Variant(PAPER, {"source": "measured"}),
    }
    for keep in OTHER_KEEPS:
        variants[f"paper, keep {keep}"] = Variant(PAPER | {"keep": keep})
    return variants


def _rankings(layers: int) -> Variants:
    variants = {
        "paper, random tokens": Variant(PAPER | {"pruning": "random"}),
        "paper, reversed tokens": Variant(PAPER | {"pruning": "reversed"}),
    }
    for layer in (1, min(DEEPEST_SCORING_LAYER, layers - 1)):
        if 0 < layer < layers:
            method = f"adp_ros.policy.pruning.controls:Layer{layer}"
            variants[f"paper, layer {layer}"] = Variant(PAPER | {"pruning": method})
    return variants


def _playbacks() -> Variants:
    return {
        f"{BASELINE}, replan every 2": Variant(unpruned().settings | {"replan_steps": 2}),
        f"{OURS}, replan every 8": Variant({"gate": OURS, "replan_steps": 8}),
        f"{OURS}, newest chunk alone": Variant({"gate": OURS, "blend": "newest"}),
    }


def _stresses() -> Variants:
    """Each is compared with the unpruned row under the same stress."""
    variants = {}
    for stress in STRESSES:
        variants[f"{BASELINE}, {stress}"] = unpruned(stress)
        variants[f"{OURS}, {stress}"] = Variant({"gate": OURS}, stress=stress)
        variants[f"paper, keep 0.5, {stress}"] = Variant(PAPER, stress=stress)
    return variants


def _plot(groups: list[Variants], summaries: dict[str, Summary], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplots()
    full_gflop_s = summaries[BASELINE]["llm_gflop_s"]
    for number, group in enumerate(groups):
        colour = f"C{number}"
        depth = 9 - number  # the first group is drawn on top
        for marker, name in zip(MARKERS, group, strict=False):
            summary = summaries[name]
            cost_percent = 100 * summary["llm_gflop_s"] / full_gflop_s
            success_percent = 100 * summary["success_rate"]
            low, high = summary["success_interval"]
            axes.vlines(cost_percent, 100 * low, 100 * high, colour, alpha=0.3)
            axes.plot(cost_percent, success_percent, marker, color=colour, label=name, markersize=8, zorder=depth)
    axes.set(xlabel="LLM FLOPs per second, % of unpruned", ylabel="Success, % (95 % interval)")
    axes.set_title(f"Our simulator, {summaries[BASELINE]['episodes']} paired episodes a setting")
    axes.grid(alpha=0.2)
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(path, dpi=100)
