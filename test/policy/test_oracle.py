"""Our forward pass against the outputs of the official code."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from adp_ros.cli.main import main
from adp_ros.policy import Policy, pruning
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.preprocess import preprocess
from adp_ros.policy.shape import SHAPE_7B
from adp_ros.policy.weights import read_shape

pytestmark = pytest.mark.slow


def read(shared, name, suffix=".png"):
    return cv2.imread(str(shared / "oracle" / name.replace(".png", suffix)), cv2.IMREAD_COLOR_RGB)


def cases(shared, variant):
    found = [c for c in json.loads((shared / "oracle/cases.json").read_text())["cases"] if c["variant"] == variant]
    assert found
    return found


@pytest.mark.parametrize("variant", ["small", "wide"])
def test_every_case(shared, oracle_checkpoint, variant):
    policy = Policy.load(oracle_checkpoint(variant), "cpu", "float32")
    for case in cases(shared, variant):
        assert policy.text.token_ids(case["instruction"]) == [*case["token_ids"], 2]
        tolerances = {".224.png": 2e-5, ".png": 1e-3}
        if variant == "wide" and case["kept"] is None:  # its pruned twin takes the raw frames through the same weights
            del tolerances[".png"]
        for suffix, tolerance in tolerances.items():
            images = [read(shared, name, suffix) for name in case["images"]]
            out = policy.predict(
                images, *(case[k] for k in ("instruction", "proprio", "keep", "view_weights", "center_crop"))
            )
            assert np.abs(out.actions - case["actions"]).max() < tolerance, case["name"]
            assert out.kept == case["kept"], case["name"]


def test_the_7b_shape_is_the_public_one(oracle_checkpoint):
    """Here, so that no second test worker has to make the 3 GB checkpoint."""
    assert replace(read_shape(Checkpoint(oracle_checkpoint("wide"))), layers=32) == SHAPE_7B


def test_scores(shared, oracle_checkpoint):
    policy = Policy.load(oracle_checkpoint("small"), "cpu", "float32")
    for case in (case for case in cases(shared, "small") if case["kept"]):
        suffix = ".224crop.png" if case["center_crop"] else ".224.png"
        pixels = torch.tensor(np.array([[read(shared, name, suffix) for name in case["images"]]]))
        prompt = policy.model.prompt(torch.tensor([[*case["token_ids"], 2]]))
        scores = pruning.scores(policy.model.encode_images(pixels), prompt.score_vector, 1e-6)
        assert np.abs(scores[0].numpy() - case["scores"]).max() < 2e-5


def test_bfloat16(shared, oracle_checkpoint):
    policy = Policy.load(oracle_checkpoint("small"), "cpu", "bfloat16")
    for case in [case for case in cases(shared, "small") if case["kept"] is None][:2]:
        images = [read(shared, name, ".224.png") for name in case["images"]]
        out = policy.predict(images, case["instruction"], case["proprio"], center_crop=case["center_crop"])
        assert np.abs(out.actions - case["actions"]).max() < 0.05


@pytest.mark.parametrize("name", ["scene_a", "scene_b", "wrist_a", "wrist_b", "scene_256", "wrist_224"])
def test_preprocessing(shared, name):
    raw, resized, cropped = (read(shared, f"images/{name}.png", s) for s in (".png", ".224.png", ".224crop.png"))
    error = np.abs(preprocess(raw, 224, False).astype(int) - resized)
    assert error.max() <= 1 and error.mean() < 1e-3
    assert np.array_equal(preprocess(resized, 224, True), cropped)


def test_predict_command_on_the_libero_sample(shared, oracle_checkpoint, capsys):
    sample = shared / "samples/libero"
    observation = json.loads((sample / "observation.json").read_text())
    paths = [str(sample / "scene.png"), str(sample / "wrist.png")]
    arguments = ["predict", "--checkpoint", str(oracle_checkpoint("small")), "--image", *paths, "--keep", "0.5"]
    arguments += ["--instruction", observation["instruction"], "--proprio", *map(str, observation["proprio"])]
    assert main([*arguments, "--compute", "cpu", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    images = [cv2.imread(path)[..., ::-1] for path in paths]
    out = Policy.load(oracle_checkpoint("small"), "cpu").predict(images, **observation, keep=0.5)
    assert result == {"actions": out.actions.tolist(), "kept": out.kept}
    assert len(out.kept) == 256
