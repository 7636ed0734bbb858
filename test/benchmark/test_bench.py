"""The benchmark's bookkeeping, and the savings that can be counted. No test here reads a speed."""

from itertools import product
from unittest import mock

import numpy as np
import pytest
import torch
from common import MICRO, ROOT
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from adp_ros.benchmark import synthetic
from adp_ros.benchmark.flops import counted_flops
from adp_ros.benchmark.stock import Stock
from adp_ros.cli.bench import describe
from adp_ros.cli.main import main
from adp_ros.policy.engine import CompiledEngine
from adp_ros.policy.head import Head
from adp_ros.policy.llama import rotary_table
from adp_ros.policy.pruning.adp import Adp
from adp_ros.policy.pruning.controls import Reversed
from adp_ros.policy.shape import SHAPE_7B
from adp_ros.policy.text import Text
from adp_ros.policy.weights import empty_model, stored_tensors

VARIANTS = {"stock", "stock_pruned", "full", "pruned"}


@pytest.fixture(autouse=True)
def quick_ceilings(monkeypatch, request):
    if "ceilings" not in request.node.name:
        monkeypatch.setattr("adp_ros.benchmark.hardware.ceilings", lambda *_: {"tflop_s": 1.0, "gb_s": 1.0})


@pytest.mark.slow
def test_the_report_with_measured_ceilings(adp):
    result = adp("bench", "--runs", 4, "--views", 2, "--keep", 0.25, "--compute", "cpu")
    (table,) = result["tables"]
    assert set(result["median_ms"]) == VARIANTS and (table["runs"], table["views"]) == (4, 2)
    for name, median_ms in result["median_ms"].items():
        assert sum(table["stages_ms"][name].values()) == pytest.approx(median_ms)
        assert min(table["stages_ms"][name].values()) >= 0 and table["p99_ms"][name] >= median_ms
    assert table["speedup"]["pruned"] == result["median_ms"]["stock_pruned"] / result["median_ms"]["pruned"]
    assert 0 < table["floor_ms"]["pruned"] < table["floor_ms"]["full"]
    assert max(table["action_error"].values()) < 1e-3 and table["shared_tokens"] == 1
    assert result["pruning"] == "adp"
    assert table["path"] == "plain"
    assert table["fallback"] is None


@pytest.mark.slow
def test_a_labs_method_is_recorded_and_checked_on_its_own_tokens(adp):
    result = adp(
        "bench", "--runs", 3, "--compute", "cpu", "--pruning", f"{ROOT}/examples/pruning_method.py:MostChanged"
    )
    (table,) = result["tables"]
    assert result["pruning"].startswith("pruning_method.py:MostChanged@")
    assert table["agrees"] and table["shared_tokens"] < 0.9 and max(table["action_error"].values()) < 1e-3
    assert "`stock_pruned` is ADP" in describe(result)


def test_reuse_is_timed_pruned_and_must_give_stocks_full_answer(adp):
    result = adp("bench", "--runs", 3, "--compute", "cpu", "--pruning", "reuse")
    (table,) = result["tables"]
    assert result["keep"] == 0.25 and table["sequence"]["pruned"] == table["sequence"]["full"] - 48
    assert table["agrees"] and table["action_error"]["pruned"] < 1e-3
    assert result["median_ms"]["full_adp"] > 0 and "Filling the store" in describe(result)


def test_a_method_that_stock_lacks_has_no_error_for_its_pruned_calls(adp):
    result = adp("bench", "--runs", 1, "--compute", "cpu", "--pruning", "adp_in_place")
    assert list(result["tables"][0]["action_error"]) == ["full"]
    assert " - " in describe(result)


def test_adp_must_choose_stocks_tokens(monkeypatch, capsys):
    monkeypatch.setattr(Adp, "select", Reversed.select)
    assert main(["bench", "--runs", "1", "--compute", "cpu"]) == 1
    assert "disagree with stock" in capsys.readouterr().out


@pytest.mark.slow
def test_random_weights_in_every_precision(adp, monkeypatch):
    monkeypatch.setattr(synthetic, "SHAPE_7B", MICRO)
    tables = adp("bench", "--checkpoint", "7B", "--all", "--runs", 2, "dtype:=bfloat16", "compute:=cpu")["tables"]
    assert [(t["dtype"], t["views"]) for t in tables] == list(product(["bfloat16", "int8", "int4"], [1, 2]))
    assert tables[2]["weights_gb"] < tables[0]["weights_gb"] and 0 < tables[2]["action_error"]["full"] < 0.1


def test_wrong_actions_fail_the_benchmark(monkeypatch, capsys):
    forward = Head.forward
    monkeypatch.setattr(Head, "forward", lambda head, states: forward(head, states) + 0.01)
    assert main(["bench", "--runs", "1", "--compute", "cpu"]) == 1
    assert "disagree with stock" in capsys.readouterr().out


def test_times_from_a_fallen_back_path_say_so_and_fail_the_benchmark(monkeypatch, capsys):
    def make_failing_engine(model, precision, compile):
        return CompiledEngine(model, precision, mock.Mock(side_effect=RuntimeError("capture failed")), "eager")

    monkeypatch.setattr("adp_ros.benchmark.bench.make_engine", make_failing_engine)
    assert main(["bench", "--runs", "1", "--compute", "cpu"]) == 1
    printed = capsys.readouterr().out
    assert "1 runs, plain path" in printed
    assert "were timed on the plain path" in printed
    assert "capture failed" in printed


@pytest.mark.slow
def test_a_mode_that_fails_costs_only_its_own_tables(monkeypatch, capsys):
    monkeypatch.setattr("adp_ros.policy.weights.quantise", mock.Mock(side_effect=torch.OutOfMemoryError))
    assert main(["bench", "--all", "--runs", "1", "dtype:=bfloat16", "compute:=cpu"]) == 1
    printed = capsys.readouterr().out
    assert "2 view(s), bfloat16" in printed and "int8 failed: Out of memory" in printed


@pytest.mark.parametrize(("keep", "paper_tflops"), [(1, 7.91), (0.7, 7.03), (0.5, 6.43), (0.4, 6.14), (0.3, 5.85)])
def test_the_papers_flops(adp, keep, paper_tflops):
    result = adp("flops", "--sequence", 604, "--views", 2, "--keep", keep, "--pruned-share", 0.44)
    assert result["tflops"] == pytest.approx(paper_tflops, rel=0.01)


def test_flops_of_a_checkpoint(adp, micro):
    result = adp("flops", "--checkpoint", micro, "--sequence", 100, "--views", 2, "--keep", 0.25)
    assert result["tflops"] * 1e12 == pytest.approx(MICRO.llm_flops(76))


@pytest.mark.parametrize("sequence", [217, 604])
def test_the_formula_is_torchs_count_less_one_attention_product(sequence):
    layer = empty_model(SHAPE_7B).llama.layers[0]
    x = torch.empty(1, sequence, 4096, device="meta")
    with FlopCounterMode(display=False) as counter:
        layer(x, rotary_table(SHAPE_7B, sequence, x.device))
    assert counter.get_total_flops() == SHAPE_7B.llm_flops(sequence) // 32 + 2 * sequence**2 * 4096


class Operators(TorchDispatchMode):
    """Counts those that would launch a kernel."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += not operator.is_view and operator is not torch.ops.aten._unsafe_view.default
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize(("views", "quotas"), [(1, None), (1, (128,)), (2, None), (2, (128, 128))])
@pytest.mark.slow
def test_7b_takes_fewer_operators_and_flops_than_stock(views, quotas):
    model = empty_model(SHAPE_7B).to("meta")
    stock = Stock(SHAPE_7B, stored_tensors(model))
    token_ids = Text.of_words([synthetic.INSTRUCTION]).token_ids(synthetic.INSTRUCTION)
    prompt = model.prompt(torch.tensor([token_ids], device="meta"))
    images = np.zeros((views, 224, 224, 3), np.uint8)
    pixels, proprio = torch.tensor(images[None], device="meta"), torch.empty(1, 8, device="meta")

    def run_stock():
        visual = stock.encode_images(list(images))
        stock.act(visual, stock.select_tokens(visual, token_ids, quotas) if quotas else None, token_ids, np.zeros(8))

    with torch.inference_mode():  # where attention and the norms stay single operators
        with Operators() as ours:
            model(pixels, prompt, proprio, quotas)
        with Operators() as theirs:
            run_stock()
    with FlopCounterMode(display=False) as counter:
        run_stock()
    flops, stock_flops = counted_flops(SHAPE_7B, views, len(token_ids), quotas), counter.get_total_flops()
    print(f"operators {ours.count} against {theirs.count}; TFLOPs {flops / 1e12:.2f} against {stock_flops / 1e12:.2f}")
    assert ours.count < 0.8 * theirs.count and flops < 0.97 * stock_flops
