"""Time our pass against stock OFT: the same weights and frames, in turn, from frame in to actions out.

Stock always prunes with ADP. Another pruning method is timed against that at the same `keep`, and its actions are
compared with stock's on the tokens that the method chose. Reuse drops none, so it must give stock's full answer.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from adp_ros.benchmark import hardware, stock, synthetic
from adp_ros.benchmark.flops import counted_flops
from adp_ros.control.poses import Array
from adp_ros.policy import Policy, Prediction, Session
from adp_ros.policy.engine import Engine, make_engine
from adp_ros.policy.memory import weight_bytes
from adp_ros.policy.model import Model, empty_model
from adp_ros.policy.precision import Precision
from adp_ros.policy.pruning import PruningMethod, nearly_same, view_quotas
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.pruning.reuse import Reuse
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.policy.text import Text
from adp_ros.policy.weights import fill, stored_tensors

BASELINES = {"full": "stock", "pruned": "stock_pruned"}  # each of our variants, and the one that it is compared with
SAMPLES = 3  # taken in turn, so that a graph that ignored its inputs would disagree with stock
# These three apply when the number of runs is not given.
MIN_RUNS = 3
MAX_RUNS = 300
BUDGET_S = 15.0


class BenchInput(NamedTuple):
    frames: list[Array]
    proprio: Array | None  # normalised


Variants = dict[str, Callable[[BenchInput], Prediction]]
Results = dict[str, list[Prediction]]  # each variant's runs


class Bench:
    def __init__(
        self,
        model: Model,
        text: Text,
        instruction: str,
        method_class: type[PruningMethod],
        keep: float,
        runs: int | None,
    ) -> None:
        """`model` has exact weights, which stock shares."""
        self._model = model
        self._text = text
        self._instruction = instruction
        self._method_class = method_class
        self._reuses = issubclass(method_class, Reuse)
        self._keeps = {"full": 1.0, "pruned": keep}
        self._runs = runs
        self._token_ids = text.token_ids(instruction)
        self._stock = stock.Stock(model.shape, stored_tensors(model))
        self.ceilings = hardware.ceilings(model.device, model.llama.embed_tokens.dtype)

    def tables(self, precision: Precision, compile: bool, view_counts: Sequence[int]) -> Iterator[dict[str, Any]]:
        model = fill(empty_model(self._model.shape), self._model.get_parameter, self._model.device, precision)
        engine = make_engine(model, precision, compile and self._method_class.static_shapes)
        policy = bare_policy(engine, self._text, self._method_class)
        for views in view_counts:
            hardware.forget_peak(model.device)
            table = self._table(policy, precision, views)
            # Runners are made before the timed calls, so those were all on the path that the engine is on now.
            table["path"] = "compiled" if engine.is_compiled else "plain"
            table["fallback"] = engine.fallback_reason
            yield table

    def _table(self, policy: Policy, precision: Precision, views: int) -> dict[str, Any]:
        session = policy.session()
        samples = self._samples(views)
        first_calls_s = self._warm_up_s(session, _of_another_length(self._instruction), views)
        new_instruction_s = self._warm_up_s(session, self._instruction, views)
        variants: Variants = {}
        for name, keep in self._keeps.items():
            self._run_stock(keep, samples[0])  # its first call is slow too
            variants[BASELINES[name]] = partial(self._run_stock, keep)
        for name, keep in self._keeps.items():
            variants[name] = partial(self._run_ours, session, keep)
        if self._reuses:  # to show what the store costs a full call
            adp_session = policy.session("adp")
            adp_session.warm_up(self._instruction, [1.0], views=views)
            variants["full_adp"] = partial(self._run_ours, adp_session, 1.0)
        results = self._interleave(variants, samples)

        table: dict[str, Any] = {"views": views, "dtype": precision.name, "runs": len(results["full"])}
        table |= _timings(results)
        median_ms = table["median_ms"]
        table["speedup"] = {name: median_ms[baseline] / median_ms[name] for name, baseline in BASELINES.items()}
        table["sequence"] = {name: float(np.mean([run.sequence for run in results[name]])) for name in BASELINES}
        table |= self._agreement(results, samples, precision)
        if not precision.lossy:  # the ceilings were not measured in fewer bits
            floor_ms = {name: self._floor_ms(views, keep, precision) for name, keep in self._keeps.items()}
            table["floor_ms"] = floor_ms
            table["floor_share"] = {name: floor_ms[name] / median_ms[name] for name in floor_ms}
        table["first_calls_s"] = first_calls_s
        table["new_instruction_s"] = new_instruction_s
        table["weights_gb"] = weight_bytes(self._model, precision) / 1e9
        table["peak_memory_gb"] = hardware.peak_memory_gb(self._model.device)
        return table

    def _samples(self, views: int) -> list[BenchInput]:
        rng = np.random.default_rng(0)
        proprio_values = self._model.shape.proprio_values
        samples = []
        for _ in range(SAMPLES):
            frames = synthetic.frames(views, rng)
            proprio = rng.uniform(-1, 1, proprio_values) if proprio_values else None
            samples.append(BenchInput(frames, proprio))
        return samples

    def _warm_up_s(self, session: Session, instruction: str, views: int) -> float:
        started_s = time.perf_counter()
        session.warm_up(instruction, list(self._keeps.values()), views=views)
        return time.perf_counter() - started_s

    def _run_ours(self, session: Session, keep: float, sample: BenchInput) -> Prediction:
        if self._reuses and keep < 1:  # a fresh store, or the call might be made a full one
            session.predict(sample.frames, self._instruction, sample.proprio)
        return session.predict(sample.frames, self._instruction, sample.proprio, keep)

    def _run_stock(self, keep: float, sample: BenchInput) -> Prediction:
        quotas = view_quotas(keep, len(sample.frames), self._model.shape.view_tokens, None)
        return self._stock.predict(sample.frames, self._token_ids, sample.proprio, quotas)

    def _interleave(self, variants: Variants, samples: Sequence[BenchInput]) -> Results:
        results: Results = {name: [] for name in variants}
        end_s = time.perf_counter() + BUDGET_S
        rng = np.random.default_rng(0)
        for run in range(self._runs or MAX_RUNS):
            if not self._runs and run >= MIN_RUNS and time.perf_counter() > end_s:
                break
            sample = samples[run % len(samples)]
            for name in rng.permutation(list(variants)):  # so that none always inherits the same caches and clocks
                results[name].append(variants[name](sample))
        return results

    def _agreement(self, results: Results, samples: Sequence[BenchInput], precision: Precision) -> dict[str, Any]:
        """Of every timed call. A method that runs Llama in its own way has no error for its pruned calls."""
        stock_full = [run.actions for run in results["stock"]]
        errors = {"full": _largest_error(results["full"], stock_full)}
        if self._reuses:
            errors["pruned"] = _largest_error(results["pruned"], stock_full)
        elif self._method_class.run_llm is PruningMethod.run_llm:
            errors["pruned"] = _largest_error(results["pruned"], self._stock_on_our_tokens(results, samples))
        agrees = precision.lossy or max(errors.values()) <= precision.tolerance

        shared_tokens = 1.0
        for ours, theirs in zip(results["pruned"], results["stock_pruned"], strict=True):
            if ours.kept and theirs.kept:
                shared_tokens = min(shared_tokens, float(np.isin(ours.kept, theirs.kept).mean()))
                if self._method_class is Adp:  # only ADP is meant to choose stock's tokens
                    agrees = agrees and nearly_same(ours.kept, theirs.kept)
        return {"action_error": errors, "shared_tokens": shared_tokens, "agrees": agrees}

    def _stock_on_our_tokens(self, results: Results, samples: Sequence[BenchInput]) -> list[Array]:
        """Stock's actions for each pruned run. Where we kept other tokens than it did, it runs again on our choice."""
        actions = []
        reruns: dict[tuple[int, tuple[int, ...]], Array] = {}
        for run, (ours, theirs) in enumerate(zip(results["pruned"], results["stock_pruned"], strict=True)):
            if ours.kept is None or ours.kept == theirs.kept:
                actions.append(theirs.actions)
                continue
            sample_index = run % len(samples)
            key = (sample_index, tuple(ours.kept))
            if key not in reruns:
                reruns[key] = self._stock_actions_on(samples[sample_index], ours.kept)
            actions.append(reruns[key])
        return actions

    def _stock_actions_on(self, sample: BenchInput, kept: list[int]) -> Array:
        images = [stock.preprocess(frame, self._model.shape.image_size) for frame in sample.frames]
        visual = self._stock.encode_images(images)
        return self._stock.act(visual, torch.tensor(kept), self._token_ids, sample.proprio).cpu().numpy()

    def _floor_ms(self, views: int, keep: float, precision: Precision) -> float:
        """The longer of reading each weight once and doing the products, at the measured ceilings."""
        shape = self._model.shape
        quotas = view_quotas(keep, views, shape.view_tokens, None)
        flops = counted_flops(shape, views, len(self._token_ids), quotas)
        read_bytes = weight_bytes(self._model, precision) - self._model.llama.embed_tokens.nbytes
        reading_ms = read_bytes / self.ceilings["gb_s"] / 1e6
        computing_ms = flops / self.ceilings["tflop_s"] / 1e9
        return max(reading_ms, computing_ms)


def bare_policy(engine: Engine, text: Text, method_class: type[PruningMethod]) -> Policy:
    """With no statistics, so that errors are in the model's own range of -1 to 1."""
    actions = Quantiles.unchanged(ACTION_VALUES)
    proprio = Quantiles.unchanged(engine.model.shape.proprio_values)
    return Policy(engine, text, actions, proprio, None, method_class)


def _largest_error(runs: Sequence[Prediction], stock_actions: Sequence[Array]) -> float:
    return float(np.abs(np.subtract([run.actions for run in runs], stock_actions)).max())


def _of_another_length(instruction: str) -> str:
    """Made of the same words, since a small checkpoint knows no others."""
    _, _, without_first_word = instruction.partition(" ")
    return without_first_word or f"{instruction} {instruction}"


def _timings(results: Results) -> dict[str, Any]:
    """The stages are those of the median run, since medians of stages would not add up."""
    timings: dict[str, Any] = {"median_ms": {}, "p99_ms": {}, "stages_ms": {}}
    for name, predictions in results.items():
        runs = sorted((prediction.stages_s for prediction in predictions), key=lambda run: sum(run.values()))
        middle_runs = runs[(len(runs) - 1) // 2 : len(runs) // 2 + 1]  # two if their number is even
        stages_ms = {}
        for stage in runs[0]:
            stages_ms[stage] = float(np.mean([run[stage] for run in middle_runs])) * 1e3
        totals_s = [sum(run.values()) for run in runs]
        timings["stages_ms"][name] = stages_ms
        timings["median_ms"][name] = sum(stages_ms.values())
        timings["p99_ms"][name] = float(np.percentile(totals_s, 99)) * 1e3
    return timings
