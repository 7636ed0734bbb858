"""Run many episodes on every core, and skip those that an earlier run finished."""

import atexit
import hashlib
import multiprocessing
import os
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track

from adp_ros.assembly import check_space, make_gate, make_planner
from adp_ros.control.gate.motion import GateConfig, MotionGate
from adp_ros.control.planner import Plan
from adp_ros.control.poses import Array
from adp_ros.display.token_overlay import TokenOverlay
from adp_ros.display.video import Video
from adp_ros.evaluation.outcomes import Ledger, Outcome
from adp_ros.evaluation.rollout import Scene, SimRollout
from adp_ros.files import PACKAGE
from adp_ros.policy import Policy
from adp_ros.policy.preprocess import CROP_SIDE
from adp_ros.processes import block_sigint, die_with_parent
from adp_ros.settings import Settings
from adp_ros.settings.schema import GATE_OPTIONS
from adp_ros.sim.camera import SimCamera
from adp_ros.sim.world import World

SHARED_MODEL_BYTES = 200e6  # a larger model is loaded once, and gets the cores as threads
MIN_EPISODES_PER_WORKER = 3  # which takes seconds to start


@dataclass(frozen=True)
class Variant:
    """A change to the user's settings."""

    settings: dict[str, Any] = field(default_factory=dict)
    gate: dict[str, Any] = field(default_factory=dict)  # fields of GateConfig
    stress: str = "none"
    ranking: str = "top"
    layer: int = 0

    def over(self, settings: Settings) -> Settings:
        """Naming a gate replaces the user's whole."""
        changes: dict[str, Any] = dict.fromkeys(GATE_OPTIONS) if "gate" in self.settings else {}
        return replace(settings, **changes | self.settings)

    def gate_config(self, settings: Settings) -> GateConfig:
        gate = make_gate(self.over(settings))
        assert isinstance(gate, MotionGate)
        return replace(gate.config, **self.gate)


class Player:
    """One process's policy and simulator."""

    def __init__(self, settings: Settings) -> None:
        self.policy, self._settings = Policy.from_settings(settings), settings
        self.space = check_space(settings, self.policy.action_space, self.policy.own_action_space)
        self.stage = SimRollout(World(), SimCamera())

    def play(self, key: str, variant: Variant, scene: Scene, video: Video | None = None) -> Outcome:
        policy, settings, started_s = self.policy, variant.over(self._settings), time.perf_counter()
        seed = hash((scene.seed, *scene.task.name.encode())) % 2**32  # so an episode is the same in any process
        gate = MotionGate(replace(variant.gate_config(self._settings), seed=seed))
        pruning = None if variant.ranking == "top" else variant.ranking
        if variant.layer:
            pruning = f"adp_ros.policy.pruning.controls:Layer{variant.layer}"
        planner, sight = make_planner(settings, policy.session(pruning, seed), self.space, gate), TokenOverlay()
        totals: Counter[str] = Counter()
        reasons: Counter[str] = Counter()

        def count(plan: Plan, frame: Array) -> None:
            dropped = 0 if plan.kept is None else policy.visual_tokens - len(plan.kept)
            flops = policy.shape.llm_flops(plan.prediction.sequence)
            if plan.kept is not None:
                flops += (
                    policy.shape.llm_flops(plan.prediction.sequence + dropped) * variant.layer // policy.shape.layers
                )
            totals.update(pruned=plan.kept is not None, dropped=dropped, flops=flops)
            reasons[plan.reason] += 1
            if video:
                stamp_s = plan.chunk.stamp_s
                sight.add(stamp_s, plan.kept or [], policy.shape.grid, CROP_SIDE if self.space.center_crop else 1)
                video.add(stamp_s, sight.dim(frame), f"Simulator | {scene.task.instruction} | {plan.reason}")

        outcome, time_s = self.stage.play(scene, planner, settings, count)
        costs = int(totals["pruned"]), totals["dropped"] / policy.visual_tokens, totals["flops"] / 1e9
        wall_s = time.perf_counter() - started_s
        return Outcome(
            key, scene.task.name, scene.seed, outcome, time_s, reasons.total(), *costs, wall_s, dict(reasons)
        )


class Evaluator:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self.player = Player(settings)
        self.keep = settings.keep or self.player.space.keep
        self._pool: ProcessPoolExecutor | None = None
        policy = self.player.policy
        small = sum(parameter.nbytes for parameter in policy.model.parameters()) < SHARED_MODEL_BYTES
        self._cores = len(os.sched_getaffinity(0)) if small and policy.device.type == "cpu" else 1
        if small and not settings.threads:  # as in the workers, since rounding depends on it
            torch.set_num_threads(1)

    def run(self, variants: dict[str, Variant], scenes: list[Scene]) -> dict[str, list[Outcome]]:
        unseeded = {replace(scene, seed=0) for scene in scenes}
        keys = {(name, scene): self._key(variants[name], scene) for name, scene in product(variants, unseeded)}
        jobs, wanted = {}, defaultdict(list)
        for (name, variant), scene in product(variants.items(), scenes):
            identity = keys[name, replace(scene, seed=0)], scene.task.name, scene.seed
            jobs[identity] = identity[0], variant, replace(scene, stress=variant.stress)
            wanted[name].append(identity)
        due = [job for identity, job in jobs.items() if identity not in self._ledger.known]
        workers = min(self._cores, len(due) // MIN_EPISODES_PER_WORKER)
        if workers > 1 and not self._pool:
            alone = replace(self._settings, threads=self._settings.threads or 1)
            self._pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (alone,))
        if self._pool:
            with block_sigint():
                futures = [self._pool.submit(_play, *job) for job in due]
            done = (future.result() for future in as_completed(futures))
        else:
            done = (self.player.play(*job) for job in due)
        for outcome in track(done, "Evaluating", len(due), console=Console(stderr=True), transient=True):
            self._ledger.add(outcome)
        return {name: [self._ledger.known[identity] for identity in identities] for name, identities in wanted.items()}

    def film(self, variant: Variant, scene: Scene, folder: Path) -> None:
        """Episodes repeat exactly, so only those that are wanted are ever filmed."""
        folder.mkdir(exist_ok=True)
        path = folder / f"{scene.task.name}_{scene.seed}_{self._key(variant, scene)[:6]}.mp4"
        if path.exists():
            return
        video = Video(folder / "unfinished.mp4")
        try:
            self.player.play("", variant, replace(scene, stress=variant.stress), video)
        finally:
            filmed = video.close()
        if filmed:
            video.path.replace(path)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self.player.stage.camera.close()

    def _key(self, variant: Variant, scene: Scene) -> str:
        """Of all that decides an episode but its task's name and its seed."""
        settings, gate = variant.over(self._settings), variant.gate_config(self._settings)
        settings = replace(settings, keep=None if gate.rule == "never" else settings.keep or self.player.space.keep)
        unread = (
            "seed",
            "episodes",
            "stated",
            "distractors",
            "checkpoint",
            "params_file",
            "action_space",
            "instruction",
        )
        stated = {name: value for name, value in settings.values().items() if not name.startswith(("gate", *unread))}
        played = variant.stress, variant.ranking, variant.layer, scene.distractors, scene.task.instruction
        whole = stated, gate, played, self.player.space, self.player.policy.fingerprint, _code()
        return hashlib.sha256(repr(whole).encode()).hexdigest()[:16]


@cache
def _code() -> str:
    """So that a run does not go on from another release's episodes."""
    sources = [path for part in ("control", "sim", "policy") for path in sorted((PACKAGE / part).rglob("*.py"))]
    sources.append(PACKAGE / "evaluation" / "rollout.py")
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


_players: list[Player] = []


def _start(settings: Settings) -> None:
    die_with_parent()
    _players.append(Player(settings))
    atexit.register(_players[0].stage.camera.close)  # before OpenGL is unloaded


def _play(key: str, variant: Variant, scene: Scene) -> Outcome:
    return _players[0].play(key, variant, scene)
