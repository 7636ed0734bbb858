"""Whether corrections mend a policy's missed grasps: `python tools/measure_corrections.py OUT`.

A policy learns the cube task from a few demonstrations. Where it misses its grasp, the scripted operator takes over, as
a supervisor would. The policy then goes on training with those corrections, and, as controls, with nothing new or with
as many new demonstrations. OUT keeps each result, so that the same command goes on from them.
"""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
from demos import Tape, demonstrate, drive, record

from adp_ros import jpeg
from adp_ros.control.poses import proprio
from adp_ros.datasets import episodes
from adp_ros.evaluation.outcomes import Outcome, summarise, table
from adp_ros.evaluation.player import EpisodeOrder, Player
from adp_ros.evaluation.results_log import open_log
from adp_ros.evaluation.simulated import choose_scenes
from adp_ros.evaluation.variants import unpruned
from adp_ros.policy import Policy
from adp_ros.settings import resolve
from adp_ros.sim import expert
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.operator import ScriptedOperator
from adp_ros.sim.props import REST_Z_M
from adp_ros.sim.tasks import CUBE
from adp_ros.sim.world import World

DEMOS = 40
CORRECTIONS = 30
EPISODES = 100
# These are far apart, so that no scene is met twice.
FIRST_SHOWN_SEED = 100
FIRST_CORRECTED_SEED = 20_000
FIRST_JUDGED_SEED = 61_000
PATIENCE_S = 7.0  # The operator has the cube after about 4.
REACTION_S = (0.2, 1.0)
LIFTED_M = 0.02
NEVER_LIFTED = "never lifted"


def is_lifted(world):
    return world.position_m("cube")[2] > REST_Z_M["cube"] + LIFTED_M


def misses_its_grasp(policy, camera, world, reaction_s):
    """Plays until it lifts the cube, or until a supervisor would have seen it close on nothing or take too long."""

    def act(world):
        state = world.arm_state()
        frame = camera.render(world.data.qpos)
        actions = policy.predict([frame], CUBE.instruction, proprio(state.pose, state.fingers_rad)).actions
        return np.clip(actions[0], [-1] * 6 + [0], 1)

    takeover_s = PATIENCE_S
    for now_s, state, _ in drive(world, act):
        if is_lifted(world):
            return False
        if state.fingers_rad.mean() > expert.EMPTY_RAD:
            takeover_s = min(takeover_s, now_s + reaction_s)
        if now_s > takeover_s:
            return True


def record_corrections(checkpoint, folder):
    policy = Policy.load(checkpoint, "cpu")
    earlier = episodes.saved(folder)
    first_seed = episodes.about(earlier[-1])["seed"] + 1 if earlier else FIRST_CORRECTED_SEED
    with closing(SimCamera()) as camera:

        def draw(world):
            return jpeg.encode(camera.render(world.data.qpos))

        for seed in count(first_seed):
            if len(episodes.saved(folder)) >= CORRECTIONS:
                print(f"{CORRECTIONS} corrections took {seed - FIRST_CORRECTED_SEED} tries", flush=True)
                return
            world = World()
            CUBE.arrange(world, seed)
            reaction_s = np.random.default_rng(seed).uniform(*REACTION_S)
            if misses_its_grasp(policy, camera, world, reaction_s):
                demonstrate(Tape(folder), seed, ScriptedOperator(seed).act, draw, world)


def record_demos(folder, wanted, first_seed):
    saved = len(episodes.saved(folder))
    record(folder, wanted - saved, first_seed + saved)


def train(out, base, *data):
    if not (out / "training.json").exists():
        command = [sys.executable, "-m", "adp_ros", "train", *data, "--base", base, "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def play(player, order):
    """An episode of `adp eval`, whose outcome also says if the cube never left the table."""
    lifted = []
    succeeded = CUBE.succeeded

    def watch(world):
        lifted.append(is_lifted(world))
        return succeeded(world)

    with mock.patch.object(CUBE, "succeeded", watch):
        outcome = player.play(order)
    return outcome if outcome.succeeded or any(lifted) else replace(outcome, outcome=NEVER_LIFTED)


def judge(checkpoint):
    settings = resolve({"checkpoint": str(checkpoint), "episodes": EPISODES, "seed": FIRST_JUDGED_SEED, "threads": 1})
    variant = unpruned()
    outcomes = []
    with closing(Player(settings)) as player, open_log(checkpoint / "judged", "episodes.jsonl", Outcome) as log:
        for scene in choose_scenes(settings, "cube", ""):
            order = EpisodeOrder(variant, scene, checkpoint.name, player.code(variant, scene))
            if order.key not in log.finished:
                log.add(play(player, order))
            outcomes.append(log.finished[order.key])
    return outcomes


def main(out):
    record_demos(out / "demos", DEMOS, FIRST_SHOWN_SEED)
    record_demos(out / "more", CORRECTIONS, FIRST_SHOWN_SEED + DEMOS)
    train(out / "base", "tiny", out / "demos")
    before = judge(out / "base")
    record_corrections(out / "base", out / "corrections")
    rows = {"before": before}
    for name, new_data in {"corrected": ["corrections"], "same_data": [], "more_demos": ["more"]}.items():
        train(out / name, out / "base", out / "demos", *[out / folder for folder in new_data])
        rows[name] = judge(out / name)
    for name, outcomes in rows.items():
        never_lifted = sum(outcome.outcome == NEVER_LIFTED for outcome in outcomes)
        print(*table({name: summarise(outcomes, before)})[1][:5], f"{never_lifted} {NEVER_LIFTED}", sep=" | ")
    for control in ("same_data", "more_demos"):
        print(*table({f"corrected against {control}": summarise(rows["corrected"], rows[control])})[1][:4], sep=" | ")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
