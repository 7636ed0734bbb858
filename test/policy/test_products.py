"""Choosing by timing how to compute a product. test_engine.py runs the choice inside compiled layers."""

import pytest
import torch

from adp_ros.policy import products
from adp_ros.policy.products import ProductSize, fastest_product, ways


@pytest.fixture(autouse=True)
def nothing_timed(monkeypatch):
    monkeypatch.setattr(products, "TIMES_S", {})


@pytest.mark.parametrize(
    ("rows", "outputs", "names"),
    [(217, 48, ["plain", "224 rows", "256 rows", "halves"]), (256, 50, ["plain"])],
)
def test_every_way_gives_the_product_whatever_the_extra_rows_hold(monkeypatch, rows, outputs, names):
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda like, *size: like.new_full(size, torch.nan))
    x = torch.randn(rows, 32)
    weight = torch.randn(outputs, 32)
    found = ways(ProductSize(rows, 32, outputs, x.dtype, x.device))
    assert list(found) == names
    for way in found.values():
        assert way(x, weight).is_contiguous()  # which the compiler was promised
        torch.testing.assert_close(way(x, weight), x @ weight.T)


@pytest.mark.parametrize(("plain_s", "chosen_rows"), [(2.0, 256), (1.03, 217)])
def test_a_size_is_timed_once_and_only_a_clear_gain_counts(monkeypatch, plain_s, chosen_rows):
    clock_s = [0.0]
    rows_run = []

    def kernel(rows, x, weight):
        is_first = rows not in rows_run
        clock_s[0] += {217: plain_s, 256: 1.0}.get(rows, 3.0) + 100 * is_first
        rows_run.append(rows)
        return x @ weight.T

    monkeypatch.setattr(products.time, "perf_counter", lambda: clock_s[0])
    monkeypatch.setattr(products, "_plain", lambda x, weight: kernel(len(x), x, weight))
    monkeypatch.setattr(products, "_padded", kernel)
    x = torch.randn(1, 217, 8)
    weight = torch.randn(6, 8)
    assert fastest_product(x, weight).shape == (1, 217, 6)
    rows_run.clear()
    fastest_product(x, weight)
    assert rows_run == [chosen_rows]
