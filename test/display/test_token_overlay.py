"""The dimming in the console and the videos."""

import numpy as np

from adp_ros.display.token_overlay import TokenOverlay, describe_tokens, legend

FRAME = np.full((480, 640, 3), 200, np.uint8)


def test_all_but_the_kept_patches_are_dimmed():
    overlay = TokenOverlay()
    overlay.add(1.0, [1, 15], grid=4, crop_side=0.5)
    expected = np.full_like(FRAME, 50)
    expected[120:180, 240:320] = expected[300:360, 400:480] = 200
    assert np.array_equal(overlay.dim(FRAME), expected)


def test_each_view_is_dimmed_by_its_own_tokens():
    overlay = TokenOverlay()
    overlay.add_trace(1.0, {"kept": "0 7", "grid": "2", "crop": "1"})
    assert [overlay.dim(FRAME, view)[::240, ::320, 0].ravel().tolist() for view in (0, 1)] == [
        [200, 50, 50, 50],
        [50, 50, 50, 200],
    ]


def test_a_switching_gate_does_not_flash_and_full_vision_clears_the_picture():
    overlay, levels = TokenOverlay(), []
    for call, pruned in enumerate([*(np.random.default_rng(0).random(100) < 0.5), *[False] * 10]):
        overlay.add(call / 10, [0] * bool(pruned), grid=2, crop_side=1)
        levels.append(overlay.dim(FRAME)[-1, -1, 0] / 200)
    assert np.abs(np.diff(levels[10:])).max() < 0.1 and min(levels[10:]) < 0.7 and levels[-1] == 1


def test_the_newest_calls_tokens_are_outlined_and_worded_for_their_method():
    overlay, frame = TokenOverlay(), FRAME.copy()
    overlay.add(1.0, [3], grid=2, crop_side=1)
    overlay.add(1.1, [0], grid=2, crop_side=1)
    overlay.outline(frame)
    assert frame[239, 100, 0] == frame[100, 319, 0] == 255 and (frame[245:, 325:] == 200).all()
    trace = {"pruned": "true", "tokens": "16", "full_tokens": "64"}
    assert describe_tokens(trace) == "16 tokens kept, 48 dropped" and "dropped" in legend("adp")
    assert describe_tokens(trace | {"pruning": "reuse"}) == "16 tokens fresh, 48 reused" and "reused" in legend("reuse")
