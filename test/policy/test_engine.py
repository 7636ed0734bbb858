"""What the CUDA path relies on, proved on the CPU. test_gpu.py runs the path itself."""

import contextlib
from unittest import mock

import numpy as np
import pytest
import torch
from adp_ros.policy.cuda_graph import GraphRunner
from adp_ros.policy.runner import Job, Runner
from common import MICRO
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from adp_ros.policy import Policy
from adp_ros.policy.engine import CompiledEngine
from adp_ros.policy.precision import PRECISIONS
from adp_ros.policy.weights import empty_model

SIZES = ((48, 64), (56, 56))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch.inference_mode():
        yield


def case(model, words=9, quotas=None):
    """A prompt, a job and its inputs."""
    rng = np.random.default_rng(words)
    prompt = model.prompt(torch.tensor(rng.integers(20, size=(1, words)), device=model.device))
    frames = [rng.integers(256, size=(*size, 3), dtype=np.uint8) for size in SIZES]
    return prompt, Job(SIZES, True, True, quotas), [*frames, rng.random((1, 8), np.float32)]


@pytest.mark.parametrize("quotas", [None, (6, 10)])
def test_one_graph_with_static_shapes_from_resize_to_actions(micro, quotas):
    model, counter = Policy.load(micro, "cpu").model, CompileCounterWithBackend("eager")
    prompt, job, inputs = case(model, quotas=quotas)
    runner = Runner(model, prompt, job)

    @torch.compile(fullgraph=True, dynamic=False, backend=counter)
    def whole(tensors):
        pixels, proprio = runner.prepare(tensors)
        outputs = model(pixels, prompt, proprio, quotas)
        return outputs.actions, outputs.kept

    torch.testing.assert_close(whole(runner.to_device(inputs)), runner(inputs))
    assert counter.frame_count == 1


def test_no_value_is_read_back_or_sent_from_the_host():
    """Meta tensors have no values, so any synchronisation or data-dependent shape would raise."""
    model = empty_model(MICRO).to("meta")
    prompt, job, inputs = case(model, quotas=(6, 10))
    runner = Runner(model, prompt, job)
    tensors = runner.to_device(inputs)
    with RecordedGraph() as graph:
        actions, kept = runner.forward(tensors)
    assert (actions.shape, kept.shape) == ((1, 8, 7), (1, 16))
    assert {leaf.device.type for leaf in tree_leaves(graph.calls) if isinstance(leaf, torch.Tensor)} == {"meta"}


@pytest.mark.parametrize(("dtype", "variants"), [("float32", 4), ("bfloat16", 4), ("int8", 5)])
def test_a_new_instruction_or_token_count_compiles_nothing(micro, dtype, variants):
    """A block of each tower, a Llama layer and the last one; in 8 bits, the first layer differs too."""
    model, counter = Policy.load(micro, "cpu", dtype).model, CompileCounterWithBackend("aot_eager")
    engine = CompiledEngine(model, PRECISIONS[dtype], Runner, counter)
    engine.runner(*case(model))
    assert counter.frame_count == variants
    for words, quotas in ((9, (6, 10)), (14, None), (40, (1, 1))):
        engine.runner(*case(model, words, quotas))
    assert engine.fallback_reason is None
    assert counter.frame_count == variants


def negate(graph, _):
    return lambda *arguments: [-output for output in graph(*arguments)]


def negate_llama(graph, inputs):
    is_llama = any(node.target is torch.nn.functional.silu for node in graph.graph.nodes)
    return negate(graph, inputs) if is_llama else graph


def fail_to_compile(graph, _):
    raise RuntimeError("Failed to find C compiler")


class FailedCapture(Runner):
    def __init__(self, model, prompt, job):
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


class CaptureOutOfMemory(Runner):
    def __init__(self, model, prompt, job):
        raise torch.OutOfMemoryError


class IgnoresItsInputs(Runner):
    def __call__(self, inputs):
        return super().__call__([np.zeros_like(values) for values in inputs])


class WrongHead(Runner):
    def __call__(self, inputs):
        actions, kept = super().__call__(inputs)
        return actions.flip(-1), kept


class KeepsOtherTokens(Runner):
    def __call__(self, inputs):
        prompt = self.prompt._replace(score_vector=-self.prompt.score_vector)
        reversed_ranking = Runner(self.model, prompt, self.job)
        outputs = reversed_ranking(inputs)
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
        prompt, job, inputs = case(model, words, quotas)
        outputs = engine.runner(prompt, job, inputs)(inputs)
        torch.testing.assert_close(outputs, Runner(plain_model, prompt, job)(inputs), atol=0, rtol=0)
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
        "graph": lambda graph, stream: graph,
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
    prompt, job, _ = case(model, quotas=(6, 10))
    with recording:
        captured = GraphRunner(model, prompt, job)
    side.wait_stream.assert_called_once_with(main)
    main.wait_stream.assert_called_once_with(side)
    plain = Runner(model, prompt, job)
    for seed in (1, 2):
        inputs = case(model, seed)[2]
        torch.testing.assert_close(captured(inputs), plain(inputs))
        torch.testing.assert_close(captured.last_pass, plain.last_pass)


def test_earlier_graphs_are_not_replayed_after_a_fallback(micro, cuda_double, monkeypatch):
    recording, _, _ = cuda_double
    model = Policy.load(micro, "cpu").model
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    engine = CompiledEngine(model, PRECISIONS["float32"])
    prompt, job, inputs = case(model)
    with recording:
        earlier = engine.runner(prompt, job, inputs)
        assert isinstance(earlier, GraphRunner)
        monkeypatch.setattr(RecordedGraph, "replay", mock.Mock(side_effect=RuntimeError("CUDA error")))
        engine.runner(*case(model, 14))
    assert "CUDA error" in engine.fallback_reason
    torch.testing.assert_close(earlier(inputs), Runner(model, prompt, job)(inputs), atol=0, rtol=0)
