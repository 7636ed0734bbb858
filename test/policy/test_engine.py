"""What the CUDA path relies on, proved on the CPU. test_gpu.py runs the path itself."""

import contextlib
import copy
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from common import MICRO, ROOT
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from adp_ros.errors import AdpError
from adp_ros.plugins import PRUNING_METHODS
from adp_ros.policy import Policy, products
from adp_ros.policy.engine import CompiledEngine
from adp_ros.policy.graphs import GraphMemory, GraphRunner
from adp_ros.policy.model import empty_model
from adp_ros.policy.precision import PRECISIONS
from adp_ros.policy.pruning import PruningMethod
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.pruning.checks import state_layout
from adp_ros.policy.pruning.controls import Layer2, Reversed
from adp_ros.policy.pruning.reuse import Reuse
from adp_ros.policy.runner import PassSpec, Runner

SIZES = ((48, 64), (56, 56))
EXAMPLE = f"{ROOT}/examples/pruning_method.py:MostChanged"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch.inference_mode():
        yield


def case(model, words=9, quotas=None, method_class=Adp):
    """A prompt, a pass's spec, its inputs and a pruning method."""
    rng = np.random.default_rng(words)
    prompt = model.prompt(torch.tensor(rng.integers(20, size=(1, words)), device=model.device))
    frames = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in SIZES]
    method = method_class()
    method.start(model, len(SIZES), 0)
    if method_class is Reuse:
        method.make_room(model, 2 + len(SIZES) * model.shape.view_tokens + prompt.rest.shape[1])
        method.attention += 1  # as after a full call
    spec = PassSpec(SIZES, True, True, quotas, method_class, state_layout(method, model.device))
    return prompt, spec, [*frames, rng.random((1, 8), np.float32)], method


@pytest.mark.parametrize("quotas", [None, (6, 10)])
def test_one_graph_with_static_shapes_from_resize_to_actions(micro, quotas):
    model, counter = Policy.load(micro, "cpu").model, CompileCounterWithBackend("eager")
    prompt, spec, inputs, method = case(model, quotas=quotas)
    runner = Runner(model, prompt, spec)

    @torch.compile(fullgraph=True, dynamic=False, backend=counter)
    def whole(tensors):
        pixels, proprio = runner.prepare(tensors)
        outputs = model(pixels, prompt, proprio, quotas)
        return outputs.actions, None if quotas is None else outputs.kept[0]

    torch.testing.assert_close(whole(runner.to_device(inputs)), runner(inputs, method))
    assert counter.frame_count == 1


@pytest.mark.parametrize("method_class", [Adp, Reuse, Reversed, Layer2, PRUNING_METHODS.load(EXAMPLE)])
def test_no_value_is_read_back_or_sent_from_the_host(method_class):
    """Meta tensors have no values, so any synchronisation or data-dependent shape would raise."""
    model = empty_model(MICRO).to("meta")
    prompt, spec, inputs, method = case(model, quotas=(6, 10), method_class=method_class)
    runner = Runner(model, prompt, spec)
    tensors = runner.to_device(inputs)
    with RecordedGraph() as graph:
        actions, kept = runner.forward(tensors, method)
    assert (actions.shape, kept.shape) == ((1, 8, 7), (16,))
    assert {leaf.device.type for leaf in tree_leaves(graph.calls) if isinstance(leaf, torch.Tensor)} == {"meta"}


@pytest.mark.parametrize(
    ("dtype", "method_class", "variants"), [("float32", Reuse, 6), ("int8", Adp, 5), ("int4", Adp, 5)]
)
@pytest.mark.slow
def test_a_new_instruction_or_token_count_compiles_nothing(micro, monkeypatch, dtype, method_class, variants):
    """A block of each tower, a Llama layer and the last one.

    In a lossy mode, the first layer differs too. With reuse, a pruned call's layers differ from a full call's.
    """
    monkeypatch.setattr(products, "TIMES_S", {})
    monkeypatch.setattr(products, "best_way", lambda times_s: list(times_s)[1])  # always with extra rows
    model, counter = Policy.load(micro, "cpu", dtype).model, CompileCounterWithBackend("aot_eager")
    engine = CompiledEngine(model, PRECISIONS[dtype], Runner, counter)
    for quotas in (None, (6, 10)):
        engine.runner(*case(model, 9, quotas, method_class))
    assert counter.frame_count == variants
    for words, quotas in ((14, None), (40, (1, 1))):
        engine.runner(*case(model, words, quotas, method_class))
    assert engine.fallback_reason is None
    assert counter.frame_count == variants
    assert {size.rows for size in products.TIMES_S} == {56, 98, 82, 103, 99}  # the read-out, and each real length
    assert any(size.inputs == MICRO.mlp_width for size in products.TIMES_S) == (dtype != "int8")


def negate(graph, _):
    return lambda *arguments: [-output for output in graph(*arguments)]


def negate_llama(graph, inputs):
    is_llama = any(node.target is torch.nn.functional.silu for node in graph.graph.nodes)
    return negate(graph, inputs) if is_llama else graph


def fail_to_compile(graph, _):
    raise RuntimeError("Failed to find C compiler")


class FailedCapture(Runner):
    def __init__(self, model, prompt, spec):
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


class CaptureOutOfMemory(Runner):
    def __init__(self, model, prompt, spec):
        raise torch.OutOfMemoryError


class IgnoresItsInputs(Runner):
    def __call__(self, inputs, method):
        return super().__call__([np.zeros_like(values) for values in inputs], method)


class WrongHead(Runner):
    def __call__(self, inputs, method):
        actions, kept = super().__call__(inputs, method)
        return actions.flip(-1), kept


class KeepsOtherTokens(Runner):
    def __call__(self, inputs, method):
        prompt = self.prompt._replace(score_vector=-self.prompt.score_vector)
        reversed_ranking = Runner(self.model, prompt, self.spec)
        outputs = reversed_ranking(inputs, method)
        self.last_pass = reversed_ranking.last_pass
        return outputs


def engine_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "adp_ros.policy.engine"]


@pytest.mark.parametrize(
    ("runner_class", "backend", "message"),
    [
        (Runner, negate, "its visual tokens"),
        (Runner, negate_llama, "its hidden states"),
        (Runner, fail_to_compile, "python3-dev"),
        (FailedCapture, negate, "stream is capturing"),
        (CaptureOutOfMemory, negate, "too little memory"),
        (IgnoresItsInputs, "eager", "its visual tokens"),
        (WrongHead, "eager", "its actions"),
        (KeepsOtherTokens, "eager", "keeps other tokens"),
    ],
)
def test_any_failure_falls_back_to_the_plain_path_once(micro, caplog, runner_class, backend, message):
    model = Policy.load(micro, "cpu").model
    plain_model = Policy.load(micro, "cpu").model
    make_runner = mock.Mock(side_effect=runner_class)
    engine = CompiledEngine(model, PRECISIONS["float32"], make_runner, backend)
    for words, quotas in ((9, (6, 10)), (14, None)):
        prompt, spec, inputs, method = case(model, words, quotas)
        outputs = engine.runner(prompt, spec, inputs, method)(inputs, method)
        torch.testing.assert_close(outputs, Runner(plain_model, prompt, spec)(inputs, method), atol=0, rtol=0)
    (warning,) = engine_warnings(caplog)
    assert message in warning
    assert make_runner.call_count == 1
    assert not engine.is_compiled


def test_a_compiler_that_does_not_start_leaves_the_plain_path(micro, caplog, monkeypatch):
    model = Policy.load(micro, "cpu").model
    monkeypatch.setattr(torch, "compile", mock.Mock(side_effect=RuntimeError("not supported on this Python")))
    engine = CompiledEngine(model, PRECISIONS["float32"])
    assert type(engine.runner(*case(model))) is Runner
    (warning,) = engine_warnings(caplog)
    assert "not supported on this Python" in warning


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, a replay runs the recorded operators on the recorded memory, and none of our Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def start(self, pool):
        self._pool = pool or object()
        return self

    def pool(self):
        return self._pool

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    def replay(self):
        for operator, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operator(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def cuda_double(monkeypatch):
    """Returns a context in which GraphRunner records on the CPU, and the main and side streams that it then sees."""
    main = mock.Mock()
    side = mock.Mock()
    doubles = {
        "CUDAGraph": RecordedGraph,
        "graph": lambda graph, pool, stream: graph.start(pool),
        "Stream": lambda: side,
        "current_stream": lambda: main,
        "stream": contextlib.nullcontext,
        "device": contextlib.nullcontext,
    }
    monkeypatch.setattr("torch._inductor.cudagraph_trees.clear_cublas_manager", contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    return mock.patch.multiple(torch.cuda, **doubles), main, side


def test_a_captured_pass_follows_its_inputs(micro, cuda_double):
    recording, main, side = cuda_double
    model = Policy.load(micro, "cpu").model
    prompt, spec, _, method = case(model, quotas=(6, 10))
    captured = GraphRunner(model, prompt, spec)
    with recording:
        captured.capture(method, GraphMemory())
    side.wait_stream.assert_called_once_with(main)
    main.wait_stream.assert_called_once_with(side)
    plain = Runner(model, prompt, spec)
    for seed in (1, 2):
        inputs = case(model, seed)[2]
        torch.testing.assert_close(captured(inputs, method), plain(inputs, method))
        torch.testing.assert_close(captured.last_pass, plain.last_pass)


def test_earlier_graphs_are_not_replayed_after_a_fallback(micro, cuda_double, monkeypatch):
    recording, _, _ = cuda_double
    model = Policy.load(micro, "cpu").model
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    engine = CompiledEngine(model, PRECISIONS["float32"])
    prompt, spec, inputs, method = case(model)
    with recording:
        earlier = engine.runner(prompt, spec, inputs, method)
        assert isinstance(earlier, GraphRunner)
        monkeypatch.setattr(RecordedGraph, "replay", mock.Mock(side_effect=RuntimeError("CUDA error")))
        engine.runner(*case(model, 14))
    assert "CUDA error" in engine.fallback_reason
    torch.testing.assert_close(earlier(inputs, method), Runner(model, prompt, spec)(inputs, method), atol=0, rtol=0)


@pytest.fixture
def graphed(micro, cuda_double, monkeypatch):
    """A policy on the recorded-graph path, and one on the plain path."""
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    plain = Policy.load(micro, "cpu")
    monkeypatch.setattr(
        "adp_ros.policy.policy.make_engine", lambda model, precision, _: CompiledEngine(model, precision)
    )
    with cuda_double[0]:
        yield Policy.load(micro, "cpu"), plain


def runner_kinds(policy):
    return [type(runner).__name__ for runner in policy._runners.values()]


def views(step):
    rng = np.random.default_rng(step)
    return [rng.integers(256, size=(56, 56, 3), dtype=np.uint8) for _ in range(2)]


class TakesTurns(PruningMethod):
    """Counts its calls, so that any stray one shows. It replaces its state, where the example changes it in place."""

    static_shapes = True

    def start(self, model, views, seed):
        self.calls = torch.tensor(seed, device=model.device)

    def select(self, call):
        return (torch.arange(sum(call.quotas)) + self.calls) % len(call.visual)

    def observe(self, call, kept):
        self.calls = self.calls + 1


class CountsInPython(TakesTurns):
    static_shapes = False

    def start(self, model, views, seed):
        self.calls = seed


class BreaksItsPromise(CountsInPython):
    static_shapes = True


class GoesOutOfRange(TakesTurns):
    def select(self, call):
        return torch.arange(sum(call.quotas)) + 10 * self.calls


def own(monkeypatch, method_class):
    """A name under which the registry finds a class of this file."""
    monkeypatch.setitem(sys.modules, "lab", sys.modules[__name__])
    return f"lab:{method_class.__name__}"


def test_sessions_share_the_examples_graphs_but_not_its_state(graphed):
    fast, plain = graphed
    pairs = [(fast.session(EXAMPLE), plain.session(EXAMPLE)) for _ in range(2)]
    for step, keep in enumerate([1.0, 0.5, 0.5, 0.5, 0.5, 1.0, 0.5, 0.5]):
        got, expected = (session.predict(views(step), "cube on plate", keep=keep) for session in pairs[step % 2])
        assert got.kept == expected.kept
        np.testing.assert_allclose(got.actions, expected.actions, atol=1e-6)
    assert runner_kinds(fast) == ["GraphRunner"] * 2 and fast._engine.is_compiled


@pytest.mark.parametrize(("method_class", "kind"), [(TakesTurns, "GraphRunner"), (CountsInPython, "UncompiledRunner")])
def test_capture_self_check_and_warm_up_leave_no_trace_in_the_state(graphed, monkeypatch, method_class, kind):
    fast, _ = graphed
    session, other = (fast.session(own(monkeypatch, method_class), seed) for seed in (0, 7))

    def first_kept(session, keep=0.25):
        return session.predict(views(0), "cube on plate", keep=keep).kept[0]

    session.predict(views(0), "cube on plate")
    assert [first_kept(session), first_kept(other), first_kept(session)] == [1, 7, 2]
    session.warm_up("cube on plate", [1.0, 0.5], (56, 56))
    assert [first_kept(session, 0.5), first_kept(other)] == [3, 8]
    assert set(runner_kinds(fast)) == {kind} and fast._engine.is_compiled


def test_instructions_of_one_length_share_a_graph_and_all_graphs_share_a_pool(graphed):
    fast, plain = graphed
    for step, instruction in enumerate(["cube on plate", "pot on plate", "the pot on plate", "cube on plate"]):
        got, expected = (policy.predict(views(step), instruction, keep=0.5) for policy in (fast, plain))
        assert got.kept == expected.kept
        np.testing.assert_allclose(got.actions, expected.actions, atol=1e-6)
    assert runner_kinds(fast) == ["GraphRunner"] * 2 and fast._engine.is_compiled
    assert len({runner._graph.pool() for runner in fast._runners.values()}) == 1


def test_the_least_recently_used_graph_and_prompt_are_dropped(micro, monkeypatch):
    monkeypatch.setattr("adp_ros.policy.policy.MAX_RUNNERS", 2)
    monkeypatch.setattr("adp_ros.policy.policy.MAX_PROMPTS", 2)
    policy = Policy.load(micro, "cpu")
    for instruction in ("cube", "the cube", "cube", "the red cube"):
        policy.predict(views(0), instruction)
    assert list(policy._prompts) == ["cube", "the red cube"]
    assert [length for length, _ in policy._runners] == [prompt.rest.shape[1] for prompt in policy._prompts.values()]


def test_reuse_sessions_take_turns_in_one_store_and_never_see_each_others(graphed, monkeypatch):
    monkeypatch.setattr("adp_ros.policy.pruning.refresh.MAX_CHANGE_LEFT", np.inf)
    fast, plain = graphed
    # Two of one length, one that fits the same store, and one that needs a larger.
    instructions = ["cube on plate", "pot on plate", "the pot on plate", "the red cube " * 9]
    pairs = [(fast.session("reuse"), plain.session("reuse")) for _ in instructions]
    pruned_calls = 0
    for step, client in enumerate([0, 0, 1, 0, 2, 1, 1, 2, 3, 0, 3, 2, 2]):
        got, expected = (session.predict(views(step), instructions[client], keep=0.25) for session in pairs[client])
        assert got.kept == expected.kept
        np.testing.assert_allclose(got.actions, expected.actions, atol=1e-6)
        pruned_calls += got.kept is not None
    assert pruned_calls == 9 and fast._engine.is_compiled
    assert len({slot for runner in fast._runners.values() for slot in runner._slots if slot._name == "keys"}) == 2

    session = pairs[2][0]
    store = session._method.keys
    session.predict(views(20), instructions[2])
    session.predict(views(21), instructions[2], keep=0.25)
    assert session._method.keys is store  # so neither graph copied it


class RemembersTwoCalls(TakesTurns):
    def start(self, model, views, seed):
        super().start(model, views, seed)
        self.before = self.calls.clone()

    def observe(self, call, kept):
        self.before, self.calls = self.calls, self.calls + self.before + 1


def test_one_attribute_may_take_over_anothers_tensor(graphed, monkeypatch):
    session = graphed[0].session(own(monkeypatch, RemembersTwoCalls))
    assert [session.predict(views(0), "cube on plate", keep=0.25).kept[0] for _ in range(5)] == [0, 1, 2, 4, 7]
    assert graphed[0]._engine.is_compiled


def test_python_state_is_refused_rather_than_frozen_in_a_graph(graphed, monkeypatch):
    fast, _ = graphed
    with pytest.raises(AdpError, match=r"changed its `calls` from 0 to 1.*static_shapes = False"):
        fast.session(own(monkeypatch, BreaksItsPromise)).predict(views(0), "cube on plate", keep=0.5)
    assert fast._engine.is_compiled


def test_a_bad_index_in_a_replay_is_named(graphed, monkeypatch):
    session = graphed[0].session(own(monkeypatch, GoesOutOfRange))
    for _ in range(2):
        session.predict(views(0), "cube on plate", keep=0.5)
    with pytest.raises(AdpError, match=r"index 32\. Return indices from 0 to 31"):
        session.predict(views(0), "cube on plate", keep=0.5)


def test_state_that_a_graph_does_not_update_fails_the_self_check(micro, caplog):
    class ForgetsState(Runner):
        def __call__(self, inputs, method):
            return super().__call__(inputs, copy.copy(method))

    model = Policy.load(micro, "cpu").model
    with mock.patch.object(torch, "compile", lambda function, **options: function):
        engine = CompiledEngine(model, PRECISIONS["float32"], ForgetsState)
    engine.runner(*case(model, method_class=TakesTurns))
    assert "stored `calls`" in engine_warnings(caplog)[0]
