"""Time our pass against stock OFT: the same weights and frames, in turn, from frame in to actions out."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from adp_ros.benchmark import hardware, stock, synthetic
from adp_ros.benchmark.flops import counted_flops
from adp_ros.control.poses import Array
from adp_ros.policy import Policy, Prediction
from adp_ros.policy.engine import make_engine
from adp_ros.policy.memory import weight_bytes
from adp_ros.policy.model import Model
from adp_ros.policy.precision import Precision
from adp_ros.policy.pruning import nearly_same, view_quotas
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.shape import ACTION_VALUES
from adp_ros.policy.statistics import Quantiles
from adp_ros.policy.text import Text
from adp_ros.policy.weights import empty_model, fill, stored_tensors

BASELINES = {"full": "stock", "pruned": "stock_pruned"}
OBSERVATIONS = 3  # taken in turn, so that a graph that ignored its inputs would disagree with stock
MIN_RUNS, MAX_RUNS, BUDGET_S = 3, 300, 15.0  # when the number of runs is not given

Observation = tuple[list[Array], Array | None]  # frames, and normalised proprio


class Bench:
    def __init__(self, model: Model, text: Text, instruction: str, keep: float, runs: int | None) -> None:
        """`model` has exact weights, which stock shares."""
        self._model, self._text, self._instruction, self._keep, self._runs = model, text, instruction, keep, runs
        self._token_ids = text.token_ids(instruction)
        self._stock = stock.Stock(model.shape, stored_tensors(model))
        self.ceilings = hardware.ceilings(model.device, model.llama.embed_tokens.dtype)

    def tables(self, precision: Precision, compile: bool, views: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Our policy gets no statistics, so that errors are in the model's own range of -1 to 1."""
        shape = self._model.shape
        model = fill(empty_model(shape), self._model.get_parameter, self._model.device, precision)
        actions, proprio = Quantiles.unchanged(ACTION_VALUES), Quantiles.unchanged(shape.proprio_values)
        engine = make_engine(model, precision, compile)
        policy = Policy(engine, self._text, actions, proprio, None, Adp)
        for count in views:
            hardware.forget_peak(model.device)
            table = self._table(policy, precision, count)
            # Runners are made before the timed calls, so those were all on the path that the engine is on now.
            table["path"] = "compiled" if engine.is_compiled else "plain"
            table["fallback"] = engine.fallback_reason
            yield table

    def _table(self, policy: Policy, precision: Precision, views: int) -> dict[str, Any]:
        shape, rng = self._model.shape, np.random.default_rng(0)
        observations = [
            (synthetic.frames(views, rng), rng.uniform(-1, 1, shape.proprio_values) if shape.proprio_values else None)
            for _ in range(OBSERVATIONS)
        ]
        keeps = {"full": 1.0, "pruned": self._keep}
        quotas = {name: view_quotas(keep, views, shape.view_tokens, None) for name, keep in keeps.items()}

        def ours(name: str, observation: Observation, instruction: str = self._instruction) -> Prediction:
            return policy.predict(observation[0], instruction, observation[1], keeps[name])

        def theirs(name: str, observation: Observation) -> Prediction:
            return self._stock.predict(observation[0], self._token_ids, observation[1], quotas[name])

        def ready_s(instruction: str) -> float:
            return sum(sum(ours(name, observations[0], instruction).stages_s.values()) for name in keeps)

        first_calls_s = ready_s(self._instruction.partition(" ")[2] or f"{self._instruction} {self._instruction}")
        new_instruction_s = ready_s(self._instruction)
        for name in keeps:
            theirs(name, observations[0])
        variants: dict[str, Callable[[Observation], Prediction]] = {
            **{BASELINES[name]: partial(theirs, name) for name in keeps},
            **{name: partial(ours, name) for name in keeps},
        }
        results = self._interleave(variants, observations)
        table: dict[str, Any] = {"views": views, "dtype": precision.name, "runs": len(results["full"])}
        table |= _timings(results)
        table["speedup"] = {name: table["median_ms"][BASELINES[name]] / table["median_ms"][name] for name in keeps}
        table |= self._agreement(results, observations, precision)
        if not precision.lossy:  # whose ceilings are other ones
            for name in keeps:
                floor_ms = self._floor_ms(counted_flops(shape, views, len(self._token_ids), quotas[name]), precision)
                table.setdefault("floor_ms", {})[name] = floor_ms
                table.setdefault("floor_share", {})[name] = floor_ms / table["median_ms"][name]
        return table | {
            "first_calls_s": first_calls_s,
            "new_instruction_s": new_instruction_s,
            "weights_gb": weight_bytes(self._model, precision) / 1e9,
            "peak_memory_gb": hardware.peak_memory_gb(self._model.device),
        }

    def _interleave(
        self, variants: dict[str, Callable[[Observation], Prediction]], observations: Sequence[Observation]
    ) -> dict[str, list[Prediction]]:
        results: dict[str, list[Prediction]] = {name: [] for name in variants}
        end_s, rng = time.perf_counter() + BUDGET_S, np.random.default_rng(0)
        for run in range(self._runs or MAX_RUNS):
            if not self._runs and run >= MIN_RUNS and time.perf_counter() > end_s:
                break
            for name in rng.permutation(list(variants)):  # so that none always inherits the same caches and clocks
                results[name].append(variants[name](observations[run % len(observations)]))
        return results

    def _agreement(
        self, results: dict[str, list[Prediction]], observations: Sequence[Observation], precision: Precision
    ) -> dict[str, Any]:
        """Of every timed call. Rounding can swap tokens whose scores tie; stock then runs again, on our choice."""
        errors, shared, alike = dict.fromkeys(BASELINES, 0.0), 1.0, True
        redone: dict[tuple[int, ...], Array] = {}
        for name, baseline in BASELINES.items():
            for run, (got, wanted) in enumerate(zip(results[name], results[baseline], strict=True)):
                actions, key = wanted.actions, (run % len(observations), *(got.kept or []))
                if got.kept and wanted.kept and got.kept != wanted.kept:
                    shared = min(shared, float(np.isin(got.kept, wanted.kept).mean()))
                    alike = alike and nearly_same(got.kept, wanted.kept)
                    if key not in redone:
                        redone[key] = self._stock_on(observations[key[0]], got.kept)
                    actions = redone[key]
                errors[name] = max(errors[name], float(np.abs(got.actions - actions).max()))
        agrees = (precision.lossy or max(errors.values()) <= precision.tolerance) and alike
        return {"action_error": errors, "shared_tokens": shared, "agrees": agrees}

    def _stock_on(self, observation: Observation, kept: list[int]) -> Array:
        visual = self._stock.encode_images(
            [stock.preprocess(frame, self._model.shape.image_size) for frame in observation[0]]
        )
        return self._stock.act(visual, torch.tensor(kept), self._token_ids, observation[1]).cpu().numpy()

    def _floor_ms(self, flops: int, precision: Precision) -> float:
        """The longer of reading each weight once and doing the products, at the measured ceilings."""
        read_bytes = weight_bytes(self._model, precision) - self._model.llama.embed_tokens.nbytes
        return max(read_bytes / self.ceilings["gb_s"] / 1e6, flops / self.ceilings["tflop_s"] / 1e9)


def _timings(results: dict[str, list[Prediction]]) -> dict[str, Any]:
    """The stages are those of the median run, since medians of stages would not add up."""
    timings: dict[str, Any] = {"median_ms": {}, "p99_ms": {}, "stages_ms": {}}
    for name, predictions in results.items():
        runs = sorted((prediction.stages_s for prediction in predictions), key=lambda run: sum(run.values()))
        middle = runs[(len(runs) - 1) // 2 : len(runs) // 2 + 1]
        stages_ms = {stage: float(np.mean([run[stage] for run in middle])) * 1e3 for stage in runs[0]}
        timings["stages_ms"][name], timings["median_ms"][name] = stages_ms, sum(stages_ms.values())
        timings["p99_ms"][name] = float(np.percentile([sum(run.values()) for run in runs], 99)) * 1e3
    return timings
