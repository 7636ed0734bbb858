"""The CUDA path itself."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from common import MICRO, ROOT

from adp_ros.benchmark.synthetic import random_model
from adp_ros.policy import Policy, products
from adp_ros.policy.calibration import fit_layers
from adp_ros.policy.graphs import GraphRunner
from adp_ros.policy.precision import PRECISIONS, available, rounded_weights
from adp_ros.policy.self_check import relative_error

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_cuda_graphs_follow_their_inputs(micro, frames):
    fast, plain = Policy.load(micro, "cuda", "float32"), Policy.load(micro, "cpu")
    for instruction in ("cube on plate", "pot on plate", "put the red cube on the plate"):
        for step, keep in enumerate([1.0, 0.5, 1.0, 0.5]):
            arguments = ([np.roll(frame, 99 * step, 0) for frame in frames], instruction, np.full(8, step / 2), keep)
            got, expected = fast.predict(*arguments), plain.predict(*arguments)
            assert got.kept == expected.kept and got.stages_s["llm"] > 0
            np.testing.assert_allclose(got.actions, expected.actions, atol=2e-3)
    assert fast._engine.is_compiled, fast._engine.fallback_reason


def test_a_graph_keeps_each_sessions_pruning_state(micro, frames):
    example = f"{ROOT}/examples/pruning_method.py:MostChanged"
    fast, plain = (Policy.load(micro, device, "float32", pruning=example) for device in ("cuda", "cpu"))
    pairs = [(fast.session(), plain.session()) for _ in range(2)]
    for step, keep in enumerate([1.0, 1.0, 0.5, 0.5, 0.5, 0.5]):
        arguments = ([np.roll(frame, 99 * step, 0) for frame in frames], "cube on plate", None, keep)
        got, expected = (session.predict(*arguments) for session in pairs[step % 2])
        assert got.kept == expected.kept
    assert fast._engine.is_compiled, fast._engine.fallback_reason


def test_reuse_sessions_take_turns_in_the_graphs_store(micro, frames, monkeypatch):
    monkeypatch.setattr("adp_ros.policy.pruning.refresh.MAX_CHANGE_LEFT", np.inf)
    fast, plain = (Policy.load(micro, device, "float32", pruning="reuse") for device in ("cuda", "cpu"))
    instructions = ["cube on plate", "pot on plate", "the pot on plate"]
    pairs = [(fast.session(), plain.session()) for _ in instructions]
    for step, client in enumerate([0, 0, 1, 0, 2, 1, 1, 2]):
        arguments = ([np.roll(frame, 49 * step, 0) for frame in frames], instructions[client], None, 0.25)
        got, expected = (session.predict(*arguments) for session in pairs[client])
        assert got.kept == expected.kept
        np.testing.assert_allclose(got.actions, expected.actions, atol=2e-3)
    assert got.kept is not None and fast._engine.is_compiled, fast._engine.fallback_reason


@pytest.mark.parametrize("choice", [1, -1])
def test_extra_rows_and_halves_can_be_captured(micro, frames, monkeypatch, choice):
    monkeypatch.setattr(products, "best_way", lambda times_s: list(times_s)[choice])
    policy = Policy.load(micro, "cuda")
    policy.predict(frames, "cube on plate")
    assert policy._engine.is_compiled, policy._engine.fallback_reason


def test_calibrating_on_the_gpu_is_as_good_as_on_the_cpu():
    exact = random_model(MICRO, torch.device("cpu"), PRECISIONS["bfloat16"])
    names = rounded_weights(exact, PRECISIONS["int4"])
    x = torch.randn(4, 100, MICRO.width).bfloat16()
    errors = []
    for device in ("cpu", "cuda"):
        states = [x]
        list(fit_layers(MICRO, exact.get_parameter, names, states, torch.device(device)))
        errors.append(relative_error(exact.llama.norm(states[0]), exact.llama(x)))
    assert errors[1] == pytest.approx(errors[0], rel=0.2)


def test_a_graph_outlives_the_dropping_of_older_ones(micro, frames, monkeypatch):
    monkeypatch.setattr("adp_ros.policy.policy.MAX_RUNNERS", 8)
    policy, keeps = Policy.load(micro, "cuda"), np.linspace(0.1, 1, 24)
    earlier = policy.predict(frames, "cube on plate", keep=keeps[0]).actions
    for old, new in pairwise(keeps):
        latest = policy.predict(frames, "cube on plate", keep=new).actions
        assert np.array_equal(policy.predict(frames, "cube on plate", keep=old).actions, earlier)
        earlier = latest
    assert policy._engine.is_compiled, policy._engine.fallback_reason


@pytest.mark.parametrize("pruning", ["adp", "reuse"])
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_trained_weights_stay_on_the_fast_path_on_noise_and_black_frames(dtype, pruning):
    if PRECISIONS[dtype] not in available(torch.device("cuda")):
        pytest.skip(f"this GPU has no {dtype}")
    noise = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    policy = Policy.load(device="cuda", dtype=dtype, pruning=pruning)
    policy.session().warm_up(policy.action_space.instruction, [1.0, 0.5])
    for frame, keep in ((noise, 1.0), (np.zeros_like(noise), 0.25)):
        policy.predict([frame], policy.action_space.instruction, np.zeros(8), keep)
    assert policy._engine.is_compiled, policy._engine.fallback_reason


def test_a_failed_capture_leaves_a_working_plain_path(micro, frames, monkeypatch):
    def read_back(runner, first, second):
        first().cpu()  # which CUDA forbids during a capture

    monkeypatch.setattr(GraphRunner, "_run_at_once", read_back)
    policy = Policy.load(micro, "cuda", "float32")
    actions = policy.predict(frames, "cube on plate").actions
    assert "could not capture" in policy._engine.fallback_reason
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    np.testing.assert_allclose(actions, Policy.load(micro, "cpu").predict(frames, "cube on plate").actions, atol=2e-3)


def test_every_precision_agrees_with_stock(adp):
    tables = adp("bench", "--all", "--runs", 3, "--compute", "cuda")["tables"]
    assert {table["dtype"] for table in tables} >= {"bfloat16", "int8", "int4"}
    assert all(max(table["action_error"].values()) < 0.3 for table in tables if table["dtype"] != "int4")
    # Uncalibrated, int4 is far from stock on these synthetic frames, so it is held to its own error on a CPU.
    (on_cpu,) = adp("bench", "--runs", 3, "--compute", "cpu", "--dtype", "int4")["tables"]
    on_gpu = next(table for table in tables if table["dtype"] == "int4")
    assert on_gpu["action_error"]["full"] == pytest.approx(on_cpu["action_error"]["full"], abs=0.15)
    assert not torch._dynamo.utils.counters["inductor"]["woq_matcher_count"]  # the rewrite that made int8 take 5 s
