"""Reuse: what it computes, what it remembers, and when it forgets."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.policy.llama import READ_OUT
from adp_ros.policy.pruning import refresh
from adp_ros.policy.pruning.refresh import RefreshRule
from adp_ros.policy.store import LayerStore

TASK = "cube on plate"
PROPRIO = np.zeros(8)


@pytest.fixture
def policy(micro):
    return Policy.load(micro, "cpu", pruning="reuse")


@pytest.fixture
def views(frames):
    return [np.ascontiguousarray(frame[::8, ::8]) for frame in frames]


@pytest.fixture
def any_change(monkeypatch):
    """So that no test of another thing meets a refresh for too much change."""
    monkeypatch.setattr(refresh, "MAX_CHANGE_LEFT", np.inf)


def with_spot(frame, row, column):
    """Changes the middle of one of the 4x4 patches, if the frame is not cropped."""
    frame = frame.copy()
    frame[15 * row + 4 : 15 * row + 11, 20 * column + 5 : 20 * column + 15] ^= 128
    return frame


@pytest.mark.parametrize("view_count", [1, 2])
def test_a_full_call_and_a_repeated_input_equal_the_plain_call(policy, views, view_count):
    images = views[:view_count]
    plain = policy.session("adp").predict(images, TASK, PROPRIO)
    calls = [policy.predict(images, TASK, PROPRIO, keep) for keep in (1.0, 0.25, 0.5, 0.07)]
    assert [len(call.kept or []) for call in calls] == [0, 4 * view_count, 8 * view_count, view_count]
    for call in calls:
        np.testing.assert_allclose(call.actions, plain.actions, atol=2e-6)


def test_the_answer_follows_a_new_frame_and_new_proprio(policy, views, any_change):
    before = policy.predict(views[:1], TASK, PROPRIO).actions
    full = policy.session("adp").predict(views[1:], TASK, PROPRIO + 1).actions
    every_token = policy.predict(views[1:], TASK, PROPRIO + 1, 0.99)
    assert len(every_token.kept) == 16 and np.abs(full - before).max() > 1e-3
    np.testing.assert_allclose(every_token.actions, full, atol=2e-6)


def test_the_views_share_one_budget_and_a_computed_token_is_not_chosen_again(policy, views, any_change):
    def call(wrist, keep):
        return policy.predict([views[0], wrist], TASK, PROPRIO, keep, center_crop=False)

    call(views[1], 1.0)
    moved = with_spot(with_spot(views[1], 1, 2), 3, 0)
    assert call(moved, 2 / 32).kept == [16 + 6, 16 + 12]
    assert not {16 + 6, 16 + 12} & set(call(moved, 8 / 32).kept)


def test_the_attention_is_what_the_read_out_rows_paid(policy, views, monkeypatch):
    weights, attend = [], F.scaled_dot_product_attention

    def spy(q, k, v, **options):
        if k.shape[2] > 56:  # Llama, and not a tower
            read_out = q if q.shape[2] == 56 else q[:, :, READ_OUT]
            weights.append(attend(read_out, k, torch.eye(k.shape[2]).expand(*k.shape[:2], -1, -1)))
        return attend(q, k, v, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    session = policy.session()
    session.predict(views[:1], TASK, PROPRIO)
    assert len(weights) == policy.shape.layers
    torch.testing.assert_close(session._method.attention, torch.cat(weights)[:, :, ::8].mean((0, 1, 2))[1:17])


def test_stored_values_follow_the_drift_of_the_fresh_token_that_moved_least():
    values, is_visual = torch.randn(1, 2, 7, 4), torch.tensor([0.0, 1, 1, 1, 1, 0, 0])[:, None]
    rows, drift, before = torch.tensor([0, 1, 3, 5, 6]), 0.01 * torch.randn(1, 2, 1, 4), values.clone()
    fresh = values[:, :, rows] + drift * is_visual[rows]
    fresh[:, :, 2] += 5  # an object came into this one
    store = LayerStore(rows, torch.zeros_like(values), values, torch.zeros(1), is_visual)
    _, after = store.update(torch.zeros(1), fresh, fresh)
    torch.testing.assert_close(after[:, :, [2, 4]], before[:, :, [2, 4]] + drift, atol=1e-4, rtol=0)
    torch.testing.assert_close(after[:, :, rows], fresh)


def test_a_new_instruction_a_reset_or_a_failed_call_empties_the_store(policy, views):
    session = policy.session()

    def refresh_of(instruction=TASK, images=views[:1], proprio=PROPRIO):
        return session.predict(images, instruction, proprio, 0.25).refresh

    assert [refresh_of(), refresh_of()] == ["empty", None]
    assert [refresh_of("plate on cube"), refresh_of(), refresh_of()] == ["empty", "empty", None]
    assert [refresh_of(images=views), refresh_of(proprio=None), refresh_of()] == ["empty"] * 3
    session.reset()
    assert refresh_of() == "empty"
    with pytest.raises(AdpError):
        refresh_of(images=[b"no JPEG"])
    assert refresh_of() == "empty"


def test_sessions_never_see_each_others_store(policy, views, any_change):
    def answers(disturb):
        ours, theirs = policy.session(), policy.session()
        for frame in (views[0], with_spot(views[0], 0, 0), with_spot(views[0], 2, 2)):
            yield ours.predict([frame], TASK, PROPRIO, 0.25).actions
            if disturb:
                theirs.predict(views[1:], TASK, PROPRIO + 1, 0.25)

    np.testing.assert_array_equal(list(answers(True)), list(answers(False)))


def test_a_change_that_the_budget_cannot_cover_brings_a_full_call(policy, views):
    images = [views[0], views[0], views[1], views[1], views[1]]
    reasons = [policy.predict([image], TASK, PROPRIO, 0.125).refresh for image in images]
    assert reasons == ["empty", None, None, "change", None]


@pytest.mark.parametrize("period_s", [0.05, 0.1, 0.2, 0.3, 0.4, 0.8])
def test_full_calls_are_at_most_a_second_apart_and_no_closer_than_needed(period_s):
    rule, rng, full_s = RefreshRule(), np.random.default_rng(0), []
    for stamp_s in 1.7e9 + period_s * np.arange(100) + rng.uniform(0, 0.005, 100):
        is_full = rule.reason(stamp_s) is not None
        rule.called(stamp_s, is_full, 0.0)
        full_s += [stamp_s] * is_full
    assert 1.005 - period_s < np.diff(full_s).min() + 0.011 and np.diff(full_s).max() < 1.01


@pytest.mark.parametrize(("stamp_s", "reason"), [(5.1, None), (5.6, "gap"), (4.9, "gap"), (np.nan, "gap")])
def test_a_gap_in_the_frames_brings_a_full_call(policy, views, stamp_s, reason):
    session = policy.session()
    session.predict(views[:1], TASK, PROPRIO, stamp_s=5.0)
    call = session.predict(views[:1], TASK, PROPRIO, 0.25, stamp_s=stamp_s)
    assert call.refresh == reason and (call.kept is None) == bool(reason)


def test_adp_in_place_keeps_adps_tokens_and_their_positions(policy, views):
    def call(name, keep):
        return policy.session(name).predict(views[:1], TASK, PROPRIO, keep)

    assert call("adp_in_place", 0.5).kept == call("adp", 0.5).kept
    assert np.abs(call("adp_in_place", 0.5).actions - call("adp", 0.5).actions).max() > 1e-5
    np.testing.assert_allclose(call("adp_in_place", 0.99).actions, call("adp", 1.0).actions, atol=2e-6)
