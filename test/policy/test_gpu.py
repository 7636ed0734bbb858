"""The CUDA path itself."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from common import ROOT

from adp_ros.policy import Policy
from adp_ros.policy.engine import GraphRunner
from adp_ros.policy.precision import available

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_cuda_graphs_follow_their_inputs(micro, frames):
    fast, plain = Policy.load(micro, "cuda", "float32"), Policy.load(micro, "cpu")
    for instruction in ("cube on plate", "put the red cube on the plate"):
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


def test_a_graph_outlives_the_dropping_of_older_ones(micro, frames):
    policy, keeps = Policy.load(micro, "cuda"), np.linspace(0.1, 1, 24)
    earlier = policy.predict(frames, "cube on plate", keep=keeps[0]).actions
    for old, new in pairwise(keeps):
        latest = policy.predict(frames, "cube on plate", keep=new).actions
        assert np.array_equal(policy.predict(frames, "cube on plate", keep=old).actions, earlier)
        earlier = latest
    assert policy._engine.is_compiled, policy._engine.fallback_reason


def test_trained_weights_stay_on_the_fast_path_on_noise_and_black_frames():
    noise = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    for precision in available(torch.device("cuda")):
        policy = Policy.load(device="cuda", dtype=precision.name)
        for frame, keep in ((noise, 1.0), (noise, 0.5), (np.zeros_like(noise), 0.25)):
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
    assert {table["dtype"] for table in tables} >= {"bfloat16", "int8"}
    assert all(max(table["action_error"].values()) < 0.3 for table in tables)
    assert not torch._dynamo.utils.counters["inductor"]["woq_matcher_count"]  # the rewrite that made int8 take 5 s
