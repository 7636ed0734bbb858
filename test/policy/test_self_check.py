"""The self-check on trained weights: rounding passes, and wrong arithmetic does not."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from adp_ros.policy import Policy
from adp_ros.policy.precision import PRECISIONS
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.runner import PassSpec, Runner
from adp_ros.policy.self_check import find_disagreement

NOISE = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
BLACK = np.zeros_like(NOISE)
DTYPES = ["float32", "bfloat16", "int8"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.inference_mode():
        yield


class ChangedRunner(Runner):
    """Its own calls run in the context that `change` makes. The check's plain pass does not."""

    def __init__(self, policy, change):
        token_ids = torch.tensor([policy.text.token_ids(policy.action_space.instruction)])
        spec = PassSpec((NOISE.shape[:2],), True, True, (policy.shape.view_tokens // 2,), Adp, frozenset())
        super().__init__(policy.model, policy.model.prompt(token_ids), spec)
        self._change = change

    def __call__(self, inputs, method):
        with self._change():
            return super().__call__(inputs, method)


def inputs_of(frame):
    return [frame, np.zeros((1, 8), np.float32)]


def other_rounding():
    return sdpa_kernel(SDPBackend.MATH)


def causal_attention():
    return mock.patch.object(F, "scaled_dot_product_attention", partial(F.scaled_dot_product_attention, is_causal=True))


def no_rotary_embedding():
    return mock.patch("adp_ros.policy.llama._rotate", lambda x, table: x)


def not_a_number():
    return mock.patch.object(F, "silu", lambda x: x * torch.nan)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rounding_passes_on_noise_and_black_frames(dtype):
    runner = ChangedRunner(Policy.load(device="cpu", dtype=dtype), other_rounding)
    assert find_disagreement(runner, inputs_of(NOISE), Adp(), PRECISIONS[dtype]) is None
    assert find_disagreement(runner, inputs_of(BLACK), Adp(), PRECISIONS[dtype]) is None


def test_a_gripper_that_rounding_flips_is_no_disagreement():
    runner = ChangedRunner(Policy.load(device="cpu", dtype="bfloat16"), other_rounding)
    plain = Runner(runner.model, runner.prompt, runner.spec)
    inputs = inputs_of(NOISE)
    runner(inputs, Adp())
    plain(inputs, Adp())
    # The worst case: a binary gripper whose threshold lies halfway between the two passes' states.
    fast_states = runner.last_pass.states.float()
    plain_states = plain.last_pass.states.float()
    direction = fast_states - plain_states
    halfway = (fast_states + plain_states) / 2

    def make_gripper_binary(head, arguments, actions):
        actions[..., 6] = ((arguments[0] - halfway) * direction).sum() > 0

    runner.model.head.register_forward_hook(make_gripper_binary)
    assert (runner(inputs, Adp())[0] - plain(inputs, Adp())[0])[..., 6].min() == 1
    assert find_disagreement(runner, inputs, Adp(), PRECISIONS["bfloat16"]) is None


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fault", [causal_attention, no_rotary_embedding, not_a_number])
def test_wrong_arithmetic_is_caught(dtype, fault):
    runner = ChangedRunner(Policy.load(device="cpu", dtype=dtype), fault)
    assert "have a relative error" in find_disagreement(runner, inputs_of(NOISE), Adp(), PRECISIONS[dtype])
