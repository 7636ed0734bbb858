"""Reuse in closed loop beside its two controls, with the object left alone and with it moved.

measure_reuse.py OUT    OUT keeps the episodes, so that the same command goes on from them
"""

import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from adp_ros.evaluation.evaluator import Evaluator
from adp_ros.evaluation.outcomes import Outcome, summarise, table
from adp_ros.evaluation.results_log import open_log
from adp_ros.evaluation.simulated import LOG_NAME, choose_scenes
from adp_ros.evaluation.variants import Variant, unpruned
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.pruning.reuse import Reuse
from adp_ros.policy.shape import SHAPE_7B
from adp_ros.settings import resolve
from adp_ros.settings.schema import REUSE_KEEP

FIRST_SEED = 40000  # nothing was tuned on these
SEQUENCE_7B = 348  # with one view and proprio
# Our gate prunes too few of ADP's calls to save as much at any keep. Nine windows in ten do, at reuse's keep.
AS_OFTEN_AS_REUSE = {"rule": "periodic", "random_share": 0.88, "max_consecutive": None}
ROWS = [  # a name, its variant, its episodes, and whether it also runs with the object moved
    ("Unpruned", unpruned(), 400, True),
    ("Reuse", Variant({"pruning": "reuse"}), 400, True),
    ("Unpruned, half as often", Variant(unpruned().settings | {"replan_steps": 2}), 200, True),
    ("ADP at the same saving", Variant({"gate": "repo", "keep": REUSE_KEEP}, AS_OFTEN_AS_REUSE), 40, False),
    ("ADP, the default", Variant(), 200, False),
]


def tflop_s_on_7b(summary, settings):
    """What Llama would cost each second, if the 7B model were called and pruned as this one was."""
    method = Reuse() if settings.pruning == "reuse" else Adp()
    pruned_share = summary["pruned_share"]
    dropped = round(SHAPE_7B.view_tokens * summary["dropped_token_share"] / (pruned_share or 1))
    pruned_flops = method.llm_flops(SHAPE_7B, SEQUENCE_7B - dropped, SEQUENCE_7B)
    call_flops = pruned_share * pruned_flops + (1 - pruned_share) * SHAPE_7B.llm_flops(SEQUENCE_7B)
    return call_flops * 10 / settings.replan_steps / 1e12


def main(out):
    settings = resolve({"episodes": 100, "seed": FIRST_SEED})
    scenes = choose_scenes(settings, "all", "")
    with open_log(out, LOG_NAME, Outcome) as log, closing(Evaluator(settings, log)) as evaluator:
        for stress in ("none", "moved"):
            baseline = evaluator.run({"": unpruned(stress)}, scenes)[""]
            for name, variant, episodes, also_moved in ROWS:
                if stress == "moved" and not also_moved:
                    continue
                outcomes = evaluator.run({name: replace(variant, stress=stress)}, scenes[:episodes])[name]
                summary = summarise(outcomes, baseline)
                reactions = sum(outcome.reaction_s is not None for outcome in outcomes)
                print(stress, *table({name: summary})[1][:5], sep=" | ")
                print(f"  7B: {tflop_s_on_7b(summary, variant.apply(settings)):.1f} TFLOP/s; {reactions} reactions")
                shown = ("time_change", "dropped_token_share", "pruned_share", "reaction_s", "reasons", "tasks")
                print(" ", {key: summary[key] for key in shown}, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
