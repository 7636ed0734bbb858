"""What the CUDA path relies on, proved on the CPU; and the path itself where there is a GPU."""

import numpy as np
import pytest
import torch
from conftest import MICRO
from torch._dynamo.testing import CompileCounterWithBackend

from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.policy.engine import CompiledEngine
from adp_ros.policy.model import Model


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch.inference_mode():
        yield


def inputs(model, words=9):
    torch.manual_seed(words)
    device = model.llama.embed_tokens.device
    pixels = torch.randint(256, (1, 2, 56, 56, 3), dtype=torch.uint8, device=device)
    return pixels, model.prompt(torch.randint(20, (1, words), device=device)), torch.rand(1, 8, device=device)


@pytest.mark.parametrize("quotas", [None, (6, 10)])
def test_one_graph_with_static_shapes(micro, quotas):
    model, counter = Policy.load(micro, "cpu").model, CompileCounterWithBackend("eager")
    actions, _ = torch.compile(model, fullgraph=True, dynamic=False, backend=counter)(*inputs(model), quotas)
    assert counter.frame_count == 1
    torch.testing.assert_close(actions, model(*inputs(model), quotas)[0])


def test_no_value_is_read_back():
    """Meta tensors have no values, so any synchronisation or data-dependent shape would raise."""
    model = Model(MICRO).to("meta")
    actions, kept = model(*inputs(model), (6, 10))
    assert (actions.shape, kept.shape) == ((1, 8, 7), (1, 16))


def test_a_new_instruction_or_token_count_compiles_nothing(micro):
    model, counter = Policy.load(micro, "cpu").model, CompileCounterWithBackend("aot_eager")
    engine = CompiledEngine(model, counter)
    engine.runner(*inputs(model), None)
    assert counter.frame_count == 4  # a block of each tower, a Llama layer, and the last layer
    for words, quotas in ((9, (6, 10)), (14, None), (40, (1, 1))):
        engine.runner(*inputs(model, words), quotas)
    assert counter.frame_count == 4


def test_a_wrong_fast_path_is_refused(micro):
    def miscompile(graph, _):
        return lambda *arguments: [-output for output in graph(*arguments)]

    model = Policy.load(micro, "cpu").model
    with pytest.raises(AdpError, match="disagrees with the plain one"):
        CompiledEngine(model, miscompile).runner(*inputs(model), None)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graphs_follow_their_inputs(micro, frames):
    fast, plain = Policy.load(micro, "cuda", "float32"), Policy.load(micro, "cpu")
    for instruction in ("cube on plate", "put the red cube on the plate"):
        for step, keep in enumerate([1.0, 0.5, 1.0, 0.5]):
            arguments = ([np.roll(frame, 99 * step, 0) for frame in frames], instruction, np.full(8, step / 2), keep)
            got, expected = fast.predict(*arguments), plain.predict(*arguments)
            assert got.kept == expected.kept
            np.testing.assert_allclose(got.actions, expected.actions, atol=2e-3)
