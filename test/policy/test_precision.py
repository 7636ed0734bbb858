"""The lossy modes, and what happens when a model does not fit."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from common import MICRO
from float8 import allow_float8_on_cpu

from adp_ros.benchmark.synthetic import random_model
from adp_ros.errors import AdpError
from adp_ros.policy import Policy, memory
from adp_ros.policy.model import empty_model
from adp_ros.policy.precision import PRECISIONS, choose_precision
from adp_ros.policy.shape import SHAPE_7B

CPU = torch.device("cpu")


def test_no_default_is_lossy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert [choose_precision("auto", torch.device(name)).name for name in ("cpu", "cuda")] == ["float32", "bfloat16"]


@pytest.mark.parametrize(("dtype", "error"), [("int8", 0.08), ("float8", 0.25), ("int4", 0.3)])
def test_fewer_bits_shrink_llama_and_stay_close(micro, frames, dtype, error):
    if dtype == "float8" and torch.__version__ < "2.13":
        pytest.skip("this torch has row-scaled float8 on a GPU only")
    with allow_float8_on_cpu():
        exact, lossy = (Policy.load(micro, "cpu", name) for name in ("bfloat16", dtype))
    stored = sum(getattr(tensor, "qdata", tensor).nbytes for tensor in lossy.model.state_dict().values())
    assert stored == memory.weight_bytes(lossy.model, PRECISIONS[dtype])
    wanted, got = (policy.predict(frames, "cube on plate", keep=0.5) for policy in (exact, lossy))
    assert got.kept == wanted.kept and 0 < np.abs(got.actions - wanted.actions).max() < error
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("dtype", ["float8", "int4"])
def test_a_width_that_the_mode_cannot_take_is_refused(dtype):
    with pytest.raises(AdpError, match="multiples of 16"):
        random_model(replace(MICRO, width=72), CPU, PRECISIONS[dtype])


@pytest.mark.parametrize(
    ("free_gb", "dtype", "message"),
    [
        (22, "float32", r"needs 3\d\.\d GB in float32.* 22.0 GB free. These fit: dtype:=bfloat16 .*dtype:=int8"),
        (11, "bfloat16", r"These fit: dtype:=int8 \(\d\.\d GB\), dtype:=int4"),
        (7, "int8", r"These fit: dtype:=int4 \(6\.[0-4] GB\)\."),
        (6, "int4", "No dtype fits"),
    ],
)
def test_7b_is_refused_before_loading_with_what_would_fit(monkeypatch, free_gb, dtype, message):
    monkeypatch.setattr(memory, "free_bytes", lambda _: free_gb * 1e9)
    with pytest.raises(AdpError, match=message):
        memory.check_fit(empty_model(SHAPE_7B), PRECISIONS[dtype], CPU)


def test_running_out_of_memory_is_explained_at_load_and_later(micro, frames, monkeypatch):
    def run_out(*_):
        raise torch.OutOfMemoryError

    policy = Policy.load(micro, "cpu")
    monkeypatch.setattr(policy.model, "encode_images", run_out)
    with pytest.raises(AdpError, match=r"Out of memory on cpu.*dtype:=int8"):
        policy.predict(frames, "cube on plate")
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1000)
    with pytest.raises(AdpError, match="No dtype fits"):
        Policy.load(micro, "cpu")
