"""Reuse behind `adp serve`: each client's store is its own, and memory stays bounded."""

import gc

import json_numpy
import numpy as np
import pytest

from adp_ros.policy import Policy
from adp_ros.policy.pruning import refresh
from adp_ros.policy.pruning.reuse import Reuse
from adp_ros.settings import resolve
from adp_ros.web.serve import wire
from adp_ros.web.serve.clients import MAX_CLIENTS_WITH_STATE, NEW_EPISODE_S
from adp_ros.web.serve.server import PolicyServer

ALWAYS = "from adp_ros.control import Gate\nclass Always(Gate):\n    prune = True\n    observe = lambda *_: None\n"
IMAGES = np.random.default_rng(0).integers(256, size=(3, 56, 56, 3), dtype=np.uint8)


@pytest.fixture
def policy(micro, monkeypatch):
    monkeypatch.setattr(refresh, "MAX_CHANGE_LEFT", np.inf)  # these frames share nothing
    return Policy.load(micro, "cpu", pruning="reuse")


@pytest.fixture
def ask(policy, tmp_path):
    (tmp_path / "gate.py").write_text(ALWAYS)
    served = PolicyServer(policy, resolve({"pruning": "reuse", "gate": f"{tmp_path}/gate.py:Always"}))

    def act(image, now_s, address="", **more):
        seen = {"full_image": IMAGES[image], "instruction": "cube on plate", "state": np.zeros(8)} | more
        return served.act(wire.read_body(json_numpy.dumps(seen).encode())[0], address, now_s)

    return act


def full(policy, image, instruction="cube on plate"):
    return policy.session("adp").predict([IMAGES[image]], instruction, np.zeros(8)).actions


def stores():
    return sum(type(thing) is Reuse for thing in gc.get_objects())


@pytest.mark.parametrize(
    "other", [{"client": "x" * 300 + "b"}, {"client": "x" * 300 + "a", "address": "another"}, {}, {"client": ""}]
)
def test_a_client_gets_what_it_would_get_alone(ask, policy, other):
    session = policy.session()
    for step, image in enumerate((0, 1, 1)):
        alone = session.predict([IMAGES[image]], "cube on plate", np.zeros(8), 0.25)
        served, _ = ask(image, step / 10, client="x" * 300 + "a")
        assert np.array_equal(served.actions, alone.actions) and (served.kept is None) == (step == 0)
        ask(2, step / 10, **other)
    assert not np.allclose(served.actions, full(policy, 1), atol=1e-4)  # so the store does matter


def test_clients_without_a_name_get_only_full_calls(ask, policy, caplog):
    for step, image in enumerate((0, 1, 2, 1)):
        prediction, reason = ask(image, step / 10)
        assert reason == "unnamed" and np.array_equal(prediction.actions, full(policy, image))
    assert caplog.text.count("?client=NAME") == 1


@pytest.mark.parametrize(
    ("between", "later_s", "reason"),
    [({"instruction": "cube"}, 0.3, "empty"), ({"episode": 2}, 0.3, "empty"), ({}, 0.8, "gap"), ({}, 99, "empty")],
)
def test_a_new_instruction_episode_or_gap_empties_the_store(ask, policy, between, later_s, reason):
    ask(0, 0, client="a")
    assert ask(1, 0.1, client="a")[0].kept
    if between:
        assert ask(1, 0.2, client="a", **between)[1] == "empty"
    prediction, given_reason = ask(2, later_s, client="a")
    assert given_reason == reason and np.allclose(prediction.actions, full(policy, 2), atol=2e-5)


def test_a_crowd_gets_full_calls_and_no_more_stores(ask):
    gc.collect()
    before = stores()
    for step in range(2):
        answers = [ask(step, step / 10, client=number) for number in range(MAX_CLIENTS_WITH_STATE + 3)]
    assert all(prediction.kept for prediction, _ in answers[:-3])
    assert [reason for _, reason in answers[-3:]] == ["crowded"] * 3
    assert stores() - before == MAX_CLIENTS_WITH_STATE
    assert ask(0, NEW_EPISODE_S + 1, client="late")[1] == "empty" and stores() - before == 1
