"""A run that release 0.1.0 left unfinished resumes to the same result.

Its saved states take megabytes, so format_1.json holds what that release wrote for these commands: options.json, the
parameters of state.pt in their order, how many of them each optimiser had, and its losses at steps 1, 2 and 4. The test
makes a folder agree with all of that before it resumes.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from trainings import SPACE, refusal, tensors_of

from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.training import lora, split
from adp_ros.training.tiny import expert_samples
from adp_ros.training.trainer import Trainer

RELEASE = json.loads(Path(__file__).with_name("format_1.json").read_text())
RELEASE_LABEL = np.dtype(
    [("proprio", "<f8", 8), ("actions", "<f4", (8, 7)), ("goals_m", "<f4", (2, 3)), ("task", "<i4"), ("held_out", "?")]
)


@pytest.mark.parametrize("recipe", ["lora", "tiny", "bundled"])
@pytest.mark.slow
def test_an_unfinished_run_resumes(adp, micro, episodes, tmp_path, monkeypatch, capsys, recipe):
    monkeypatch.setattr("adp_ros.training.run.REPORTS", 2)
    # A worker process would spend seconds on its imports. evaluation/test_bundled.py starts real ones.
    monkeypatch.setattr(expert_samples, "ProcessPoolExecutor", lambda **_: ThreadPoolExecutor(1))
    data = {"lora": ["DIR", "--base", micro], "tiny": ["DIR", "--base", "tiny"], "bundled": ["--frames", 4]}[recipe]
    command = [*data, "--steps", 4, "--batch", 2, "--snapshots", 0, "--compute", "cpu", "--dtype", "float32", "--out"]
    release, work, save = RELEASE[recipe], tmp_path / "out/unfinished", Trainer.save
    if recipe == "tiny":
        episodes[0].actions[:, 6] = [1, 1, 0, 0, 1, 1, 0, 1, 1, 1]  # so that there are goals

    def save_and_fail(self, path):
        save(self, path)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(split, "held_out", lambda *_: [False] * 4 + [True])  # that release's, whatever the tasks
        unbroken = adp("train", *command, tmp_path / "unbroken")
        patch.setattr(Trainer, "save", save_and_fail)
        assert "No space left" in refusal(capsys, *command, tmp_path / "out")

    state = torch.load(work / "state.pt", weights_only=True)
    assert list(state) == ["parameters", "optimisers", "progress"]
    assert list(state["progress"]) == ["losses", "validations", "trained_s"]
    assert list(state["parameters"]) == release["parameters"]
    assert [len(optimiser["state"]) for optimiser in state["optimisers"]] == release["optimiser_sizes"]

    options = json.dumps(release["options"]).replace("HASH", lora.open_base(micro, SPACE).fingerprint())
    (work / "options.json").write_text(options)
    ours = np.load(work / "labels.npy")
    assert ("goals_m" in ours.dtype.names) == (recipe != "lora")
    labels = np.zeros(len(ours), RELEASE_LABEL)
    for name in ours.dtype.names:
        labels[name] = ours[name]
    np.save(work / "labels.npy", labels)

    resumed = adp("train", *command, tmp_path / "out")
    assert (resumed["resumed_at"], resumed["l1"]) == (2, unbroken["l1"])
    torch.testing.assert_close(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "unbroken"), atol=0, rtol=0)
    assert TrainedOn.read(tmp_path / "out") == TrainedOn.read(tmp_path / "unbroken")
    if recipe == "tiny":  # the others' losses depend on a fixture's weights, or on the machine's renderer
        assert [*state["progress"]["losses"], resumed["l1"]] == pytest.approx(release["losses"], rel=1e-3)
