"""The paper's ablations and ours, as one table and one plot."""

import csv
from pathlib import Path
from typing import Any

from adp_ros.evaluation.evaluator import Evaluator, Variant
from adp_ros.evaluation.outcomes import summarise, table
from adp_ros.evaluation.rollout import Scene

BASELINE, OURS = "unpruned", "guarded"
PAPER = {"gate": "paper", "keep": 0.5}


def control(rule: str, share: float, keep: float) -> Variant:
    """A gate that ignores the arm."""
    return Variant({"gate": "repo", "keep": keep}, {"rule": rule, "random_share": share, "max_consecutive": None})


def _groups(share: float, keep: float, layers: int) -> dict[str, dict[str, Variant]]:
    """`share` and `keep` are our gate's. Stress rows are compared with the unpruned one under the same stress."""
    return {
        "Gates": {
            BASELINE: Variant({"gate": "off"}),
            OURS: Variant({"gate": OURS}),
            "always pruned": control("random", 1.0, keep),
            "periodic windows": control("periodic", share, keep),
            "random windows": control("random", share, keep),
        },
        "The paper's gate": {
            "paper, keep 0.5": Variant(PAPER),
            "paper, mean": Variant(PAPER, {"rule": "mean"}),
            "paper, path": Variant(PAPER, {"distance": "path"}),
            "paper, measured": Variant(PAPER, {"source": "measured"}),
            **{f"paper, keep {keep}": Variant(PAPER | {"keep": keep}) for keep in (0.3, 0.4, 0.6, 0.75)},
        },
        "Ranking": {
            **{f"paper, {ranking} tokens": Variant(PAPER, ranking=ranking) for ranking in ("random", "reversed")},
            **{f"paper, layer {n}": Variant(PAPER, layer=n) for n in sorted({1, min(4, layers - 1)}) if 0 < n < layers},
        },
        "Playback": {
            f"{BASELINE}, replan every 2": Variant({"gate": "off", "replan_steps": 2}),
            f"{OURS}, replan every 8": Variant({"gate": OURS, "replan_steps": 8}),
            f"{OURS}, newest chunk alone": Variant({"gate": OURS, "blend": "newest"}),
        },
        **{
            f"Stress: {stress}": {
                f"{BASELINE}, {stress}": Variant({"gate": "off"}, stress=stress),
                f"{OURS}, {stress}": Variant({"gate": OURS}, stress=stress),
                f"paper, keep 0.5, {stress}": Variant(PAPER, stress=stress),
            }
            for stress in ("moved", "held")
        },
    }


def run(evaluator: Evaluator, scenes: list[Scene], out: Path) -> dict[str, dict[str, Any]]:
    ours = summarise(evaluator.run({OURS: Variant({"gate": OURS})}, scenes)[OURS])
    groups = _groups(round(ours["pruned_share"], 2), evaluator.keep, evaluator.player.policy.shape.layers)
    variants = {name: variant for group in groups.values() for name, variant in group.items()}
    outcomes, summaries = evaluator.run(variants, scenes), {}
    for name, variant in variants.items():
        baseline = BASELINE if variant.stress == "none" else f"{BASELINE}, {variant.stress}"
        summaries[name] = summarise(outcomes[name], None if name == baseline else outcomes[baseline])
    with (out / "ablations.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(table(summaries))
    _plot({title: group for title, group in groups.items() if "Stress" not in title}, summaries, out / "ablations.png")
    return summaries


def _plot(groups: dict[str, dict[str, Variant]], summaries: dict[str, dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    axes, full_gflop_s = figure.subplots(), summaries[BASELINE]["llm_gflop_s"]
    for colour, group in enumerate(groups.values()):
        for marker, name in zip("osD^vP*X<>", group, strict=False):
            summary = summaries[name]
            x, (low, high) = 100 * summary["llm_gflop_s"] / full_gflop_s, summary["success_interval"]
            axes.vlines(x, 100 * low, 100 * high, f"C{colour}", alpha=0.3)
            axes.plot(
                x,
                100 * summary["success_rate"],
                marker,
                color=f"C{colour}",
                label=name,
                markersize=8,
                zorder=9 - colour,
            )
    axes.set(xlabel="LLM FLOPs per second, % of unpruned", ylabel="Success, % (95 % interval)")
    axes.set_title(f"Our simulator, {summaries[BASELINE]['episodes']} paired episodes a setting")
    axes.grid(alpha=0.2)
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(path, dpi=100)
