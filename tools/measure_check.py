"""Whether `adp check` can be trusted: does its deviation rank what the same settings do in closed loop?

measure_check.py OUT DATA [CHECKPOINT]    OUT keeps the check and the episodes, so that the command goes on from them
"""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.stats import spearmanr

from adp_ros.evaluation.check import speeds
from adp_ros.evaluation.check.run import check
from adp_ros.evaluation.evaluator import Evaluator
from adp_ros.evaluation.outcomes import Outcome, summarise
from adp_ros.evaluation.results_log import open_log
from adp_ros.evaluation.simulated import LOG_NAME, choose_scenes
from adp_ros.evaluation.variants import Variant
from adp_ros.settings import resolve
from adp_ros.sim.task import TIME_LIMIT_S

FIRST_SEED = 50000
EPISODES = 20  # of each setting
BOLDEST_EPISODES = 200
# More than a check tries by itself, so that they run from harmless to ruinous.
KEEPS = {
    "adp": (0.75, 0.5, 0.375, 0.25, 0.125),
    "adp_in_place": (0.5, 0.25, 0.125),
    "reuse": (0.5, 0.25, 0.125, 0.0625, 0.03),
    "random": (0.5, 0.25),
}


def checked(out, data, settings):
    path = out / "check.json"
    if not path.exists():
        with mock.patch.object(speeds, "KEEPS", KEEPS):
            path.write_text(json.dumps(check(data, None, replace(settings, dtype="float32"), None, None)))
    return json.loads(path.read_text())


def play(evaluator, row, scenes):
    variant = Variant({name: row[name] for name in ("pruning", "keep", "gate")})
    return evaluator.run({"": variant}, scenes)[""]


def main(out, data, checkpoint=None):
    settings = resolve({"checkpoint": checkpoint, "seed": FIRST_SEED, "episodes": BOLDEST_EPISODES})
    with open_log(out, LOG_NAME, Outcome) as log, closing(Evaluator(settings, log)) as evaluator:
        result = checked(out, data, settings)
        scenes = choose_scenes(replace(settings, instruction=result["tasks"][0]["instruction"]), None, "")
        columns = []
        for row in result["rows"]:
            outcomes = play(evaluator, row, scenes[:EPISODES])
            failure_share = np.mean([not outcome.succeeded for outcome in outcomes])
            # A failure counts as the whole time limit, or a ruinous setting would have no time at all.
            time_s = np.mean([outcome.time_s if outcome.succeeded else TIME_LIMIT_S for outcome in outcomes])
            columns.append([row["deviation"], failure_share, time_s])
            shown = [row["deviation"], row["coarse_deviation"], row["fine_deviation"], failure_share, time_s]
            print(speeds.name(row), np.round(shown, 4), "safe" if row["safe"] else "too far", flush=True)
        _, with_failures, with_time = spearmanr(columns).statistic[0]
        print(f"Spearman over {len(columns)} settings: {with_failures:.2f} with failures, {with_time:.2f} with time")

        print(*result["findings"], result["why"], sep="\n", flush=True)
        # What is chosen depends on the machine's timing. On any machine, it deviates no more than this row does.
        boldest = max((row for row in result["rows"] if row["safe"]), key=lambda row: row["deviation"])
        summary = summarise(play(evaluator, boldest, scenes), play(evaluator, result["rows"][0], scenes))
        shown = ("success_rate", "success_change", "success_change_interval", "time_change")
        print(f"The boldest safe row, {speeds.name(boldest)}:", {key: summary[key] for key in shown})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
