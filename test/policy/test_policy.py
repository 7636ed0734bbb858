"""The forward pass against transformers' own classes, and what `predict` accepts."""

import subprocess
import sys

import numpy as np
import pytest
from common import MICRO

from adp_ros import jpeg
from adp_ros.benchmark import stock
from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.preprocess import jpeg_step, preprocess
from adp_ros.policy.pruning import nearly_same, view_quotas

PROPRIO = np.linspace(-2, 4, 8)  # beyond the quantiles at both ends


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("keep", [1.0, 0.5])
@pytest.mark.parametrize("with_proprio", [True, False])
def test_matches_transformers(micro, frames, views, keep, with_proprio):
    policy = Policy.load(micro, "cpu")
    assert policy.shape == MICRO
    images = [preprocess(frame, 56, False) for frame in frames[:views]]
    out = policy.predict(images, "Cube on PLATE", PROPRIO if with_proprio else None, keep, center_crop=False)

    reference = stock.Stock(MICRO, {name: read() for name, read in Checkpoint(micro).tensors.items()})
    token_ids = policy.text.token_ids("cube on plate")
    visual = reference.encode_images(images)
    kept = reference.select_tokens(visual, token_ids, (8,) * views).tolist() if keep < 1 else None
    actions = reference.act(visual, kept, token_ids, ((PROPRIO - 1) / 2).clip(-1, 1) if with_proprio else None).numpy()
    actions[:, :6] = actions[:, :6] * 0.075 - 0.025
    assert out.kept == kept
    np.testing.assert_allclose(out.actions, actions, atol=2e-5)


@pytest.mark.parametrize("size", [(480, 640), (224, 224), (97, 131), (1080, 1920), (224, 300)])
def test_preprocessing_matches_pillow(size):
    frame = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    error = np.abs(preprocess(frame, 224, True).astype(int) - stock.preprocess(frame, 224))
    assert error.max() <= 1 and error.mean() < 1e-2


@pytest.mark.parametrize(
    ("keep", "weights", "expected"),
    [
        (0.75, [0.4, 0.6], (154, 230)),
        (0.5, [4, 6], (102, 154)),
        (0.25, [0.4, 0.6], (51, 77)),
        (0.75, [0.2, 0.8], (77, 256)),
        (0.3, None, (77, 77)),
        (0.334, None, (85, 86)),
        (1, None, None),
    ],
)
def test_quotas(keep, weights, expected):
    assert view_quotas(keep, 2, 256, weights) == expected


def test_rounding_may_swap_a_tenth_of_the_tokens_or_one():
    assert [nearly_same(range(n), range(k, n + k)) for n, k in ((4, 1), (4, 2), (128, 12), (128, 13))] == [
        True,
        False,
    ] * 2


def test_a_new_instruction_replaces_the_cached_one(micro, frames):
    policy = Policy.load(micro, "cpu")
    first, second, again = (
        policy.predict(frames, text, keep=0.5).actions for text in ("cube on plate", "plate on cube", "cube on plate")
    )
    assert np.array_equal(first, again) and np.abs(first - second).max() > 1e-4


@pytest.mark.parametrize("size", [56, 100])
def test_read_only_and_strided_frames_work(micro, frames, size):
    policy, frame = Policy.load(micro, "cpu"), frames[0][:size, :size, ::-1]
    expected = policy.predict([frame.copy()], "cube on plate").actions
    frame.flags.writeable = False
    assert np.array_equal(policy.predict([frame], "cube on plate").actions, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": [np.zeros((8, 8, 3), np.float32)]}, "uint8"),
        ({"images": [np.zeros((3, 8, 8), np.uint8)]}, "height, width, 3"),
        ({"images": np.zeros((8, 8, 3), np.uint8)}, "list of RGB"),
        ({"images": [np.zeros((1, 9000, 3), np.uint8)]}, "8192"),
        ({"images": []}, "Got 0 images"),
        ({"instruction": " "}, "empty"),
        ({"instruction": "cube " * 200}, "shorten"),
        ({"proprio": [0] * 7}, "8 finite"),
        ({"proprio": [np.nan] * 8}, "8 finite"),
        ({"keep": 0}, "above 0"),
        ({"keep": 50}, "at most 1"),
        ({"keep": np.nan}, "at most 1"),
        ({"view_weights": [1]}, "each of the 2 views"),
    ],
)
def test_bad_input_is_named(micro, frames, change, message):
    with pytest.raises(AdpError, match=message):
        Policy.load(micro, "cpu").predict(**{"images": frames, "instruction": "cube on plate"} | change)


def test_unknown_words_are_reported(micro, frames, caplog):
    Policy.load(micro, "cpu").predict(frames, "put the banana on the plate")
    assert "does not know the words: banana" in caplog.text


@pytest.mark.slow
def test_the_policy_needs_no_ros_simulator_or_model_library():
    code = (
        "import sys; from adp_ros.policy import Policy; Policy.load(device='cpu');"
        "print({'rclpy', 'mujoco', 'timm', 'tensorflow', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_the_jpeg_step_in_strips_is_the_whole_frames(monkeypatch, threads):
    monkeypatch.setattr("torch.get_num_threads", lambda: threads)
    rng = np.random.default_rng(threads)
    for size in [(480, 640), (1, 1), (16, 5), (17, 33), (65, 2), *rng.integers(1, 300, (20, 2))]:
        frame = rng.integers(256, size=(*size, 3), dtype=np.uint8)
        whole = jpeg.encode(frame)
        for got in (*jpeg_step([frame], 0), *jpeg_step([whole, frame], 0)):
            assert np.array_equal(got, jpeg.decode(whole))
