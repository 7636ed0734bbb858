"""Both directions against the real lerobot package: `python tools/check_lerobot.py DIR`, where it is installed."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from adp_ros import jpeg
from adp_ros.datasets.lerobot.features import ACTION, IMAGES, STATE
from adp_ros.datasets.lerobot.writer import export
from adp_ros.datasets.steps import read_dataset

MAX_MEAN_LEVELS = 3  # of 255


def each_step(found):
    for steps in found:
        for step, images in enumerate(steps.frames()):
            yield steps, step, [jpeg.decode(image) if isinstance(image, bytes) else image for image in images]


def pixels(tensor):
    return 255 * tensor.permute(1, 2, 0).numpy()


def they_read_ours(found, out, backend):
    chunks = {ACTION: [step / found[0].space.rate_hz for step in range(8)]}
    theirs, errors = LeRobotDataset("adp/check", out, delta_timestamps=chunks, video_backend=backend), []
    assert (theirs.num_episodes, len(theirs)) == (len(found), sum(len(steps.actions) for steps in found))
    for index, (steps, step, frames) in enumerate(each_step(found)):
        item = theirs[index]
        assert item["task"] == steps.instruction
        assert np.array_equal(item[ACTION][~item["action_is_pad"]], steps.actions[step : step + 8])
        assert np.array_equal(item[STATE], steps.proprio[step])
        errors += [np.abs(pixels(item[IMAGES + v]) - f).mean() for v, f in zip(steps.space.views, frames, strict=True)]
    assert max(errors) < MAX_MEAN_LEVELS
    print(f"lerobot with {backend} read {len(theirs)} steps. Pixels differ by {np.mean(errors):.2f} levels.")


def we_read_theirs(found, out, kind):
    space, keys = found[0].space, [IMAGES + name for name in ("top", "left_wrist")][: len(found[0].space.views)]
    camera = {"dtype": kind, "shape": (480, 640, 3), "names": ["height", "width", "channels"]}
    features = {key: {"dtype": "float32", "shape": (size,), "names": None} for key, size in ((ACTION, 7), (STATE, 8))}
    features |= {key: dict(camera) for key in keys}
    theirs = LeRobotDataset.create("adp/check", int(space.rate_hz), features, out, use_videos=kind == "video")
    for steps, step, frames in each_step(found):
        numbers = {ACTION: np.float32(steps.actions[step]), STATE: np.float32(steps.proprio[step])}
        theirs.add_frame(numbers | dict(zip(keys, frames, strict=True)) | {"task": steps.instruction})
        if step == len(steps.actions) - 1:
            theirs.save_episode()
    theirs.finalize()
    theirs, errors = LeRobotDataset("adp/check", out), []
    for index, (steps, step, frames) in enumerate(each_step(read_dataset(out, space))):
        item = theirs[index]
        assert item["task"] == steps.instruction
        assert np.array_equal(item[ACTION], steps.actions[step])
        assert np.array_equal(item[STATE], steps.proprio[step])
        errors += [np.abs(pixels(item[key]) - frame).max() for key, frame in zip(keys, frames, strict=True)]
    assert len(errors) == len(theirs) * len(keys)
    assert max(errors) < 1
    print(f"We read lerobot's {len(theirs)} steps of {kind}. No pixel is over {max(errors):.0f} levels from its own.")


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"  # or lerobot would ask the Hub for whatever it misses
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    with tempfile.TemporaryDirectory() as scratch:
        ours = read_dataset(Path(sys.argv[1]))
        export(Path(sys.argv[1]), Path(scratch, "ours"))
        for name in ("torchcodec", "pyav"):
            they_read_ours(ours, Path(scratch, "ours"), name)
        for name in ("video", "image"):
            we_read_theirs(ours, Path(scratch, name), name)
