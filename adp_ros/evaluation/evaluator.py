"""Run many episodes on every core, and skip those that an earlier run finished."""

import atexit
import hashlib
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track

from adp_ros.assembly import pruned_keep
from adp_ros.display.video import Video
from adp_ros.evaluation.outcomes import Outcome
from adp_ros.evaluation.player import EpisodeOrder, Player
from adp_ros.evaluation.results_log import ResultsLog
from adp_ros.evaluation.rollout import Scene
from adp_ros.evaluation.variants import Variant
from adp_ros.files import PACKAGE
from adp_ros.processes import block_sigint, die_with_parent
from adp_ros.settings import Settings

MAX_WORKER_MODEL_BYTES = 200e6  # a larger model is loaded once, and gets the cores as threads
MIN_EPISODES_PER_WORKER = 3  # since a worker takes seconds to start
# These either decide nothing, or count by what they lead to: a path says nothing about what its file holds.
NOT_HASHED = ("episodes", "params_file", "checkpoint", "action_space", "gate", "pruning")
OF_SCENE = ("task", "instruction", "seed", "distractors")
# The source files that decide an episode.
EPISODE_SOURCES = (
    "control/**/*.py",
    "sim/**/*.py",
    "policy/**/*.py",
    "assembly.py",
    "evaluation/player.py",
    "evaluation/rollout.py",
    "evaluation/variants.py",
)


class Evaluator:
    def __init__(self, settings: Settings, log: ResultsLog[Outcome]) -> None:
        self.player = Player(settings)
        self.keep = pruned_keep(settings, self.player.space)
        self._settings = settings
        self._log = log
        self._pool: ProcessPoolExecutor | None = None
        policy = self.player.policy
        is_small = sum(parameter.nbytes for parameter in policy.model.parameters()) < MAX_WORKER_MODEL_BYTES
        self._max_workers = len(os.sched_getaffinity(0)) if is_small and policy.device.type == "cpu" else 1
        if is_small and not settings.threads:  # as in the workers, since rounding depends on it
            torch.set_num_threads(1)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self.player.close()

    def run(self, variants: dict[str, Variant], scenes: list[Scene]) -> dict[str, list[Outcome]]:
        """Each variant's outcomes, in the order of the scenes."""
        keys: dict[str, list[tuple[str, str, int]]] = {}
        missing: dict[tuple[str, str, int], EpisodeOrder] = {}  # by key, so that equal variants are played once
        for name, variant in variants.items():
            orders = [self._order(variant, scene) for scene in scenes]
            keys[name] = [order.key for order in orders]
            missing |= {order.key: order for order in orders if order.key not in self._log.finished}
        played = self._play(list(missing.values()))
        for outcome in track(played, "Evaluating", len(missing), console=Console(stderr=True), transient=True):
            self._log.add(outcome)
        outcomes = {}
        for name in variants:
            outcomes[name] = [self._log.finished[key] for key in keys[name]]
        return outcomes

    def film(self, variant: Variant, scene: Scene, folder: Path) -> None:
        """Episodes repeat exactly, so only those that are wanted are ever filmed."""
        folder.mkdir(exist_ok=True)
        order = self._order(variant, scene)
        path = folder / f"{scene.task_name}_{scene.seed}_{order.setting[:6]}.mp4"
        if path.exists():
            return
        video = Video(folder / "unfinished.mp4")
        try:
            self.player.play(order, video)
        finally:
            has_frames = video.close()
        if has_frames:
            video.path.replace(path)

    def _play(self, orders: list[EpisodeOrder]) -> Iterator[Outcome]:
        workers = min(self._max_workers, len(orders) // MIN_EPISODES_PER_WORKER)
        if workers > 1 and self._pool is None:
            worker_settings = replace(self._settings, threads=self._settings.threads or 1)
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(workers, context, _start_worker, (worker_settings,))
        if self._pool is None:
            return (self.player.play(order) for order in orders)
        with block_sigint():  # the workers inherit this, so that Ctrl-C reaches only the parent
            futures = [self._pool.submit(_play_in_worker, order) for order in orders]
        return (future.result() for future in as_completed(futures))

    def _order(self, variant: Variant, scene: Scene) -> EpisodeOrder:
        settings = variant.apply(self._settings)
        code = self.player.code(variant, scene)
        values = {name: value for name, value in settings.values().items() if name not in NOT_HASHED + OF_SCENE}
        values["keep"] = None if settings.gate == "off" else pruned_keep(settings, self.player.space)
        causes = (
            values,
            code,
            variant.stress,
            variant.latency,
            scene.distractors,
            scene.instruction,
            self.player.space,
            self.player.policy.fingerprint,
            _hash_of_sources(),
        )
        setting = hashlib.sha256(repr(causes).encode()).hexdigest()[:16]
        return EpisodeOrder(variant, scene, setting, code)


@cache
def _hash_of_sources() -> str:
    """So that a run does not take another release's episodes for its own."""
    digest = hashlib.sha256()
    for pattern in EPISODE_SOURCES:
        for path in sorted(PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


_worker_player: Player | None = None


def _start_worker(settings: Settings) -> None:
    global _worker_player
    die_with_parent()
    _worker_player = Player(settings)
    atexit.register(_worker_player.close)  # before OpenGL is unloaded


def _play_in_worker(order: EpisodeOrder) -> Outcome:
    assert _worker_player is not None
    return _worker_player.play(order)
