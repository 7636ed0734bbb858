"""`adp train` resumes from a folder whose files were damaged, or says what to do, and loses nothing."""

import shutil

import pytest
import torch
from trainings import refusal, tensors_of

from adp_ros.training.folder import RunFolder
from adp_ros.training.trainer import Trainer

OPTIONS = {"--seed": 0}
DAMAGED_OPTIONS = [b'{"format": 1, "--se', b"", b"[]", b"null", b"{}", b"\xff\xfe\x00\x80\x80", b"[" * 100_000]


@pytest.fixture
def command(base, episodes, monkeypatch):
    """All of it but the output folder."""
    monkeypatch.setattr("adp_ros.training.run.REPORTS", 2)
    return ["DIR", "--base", base, "--steps", 4, "--batch", 2, "--snapshots", 0, "--out"]


@pytest.fixture
def interrupted(command, tmp_path, monkeypatch, capsys):
    """The folder of a run that saved step 2 of 4."""
    step = Trainer.step

    def step_until_the_disk_is_full(trainer):
        if trainer.steps == 3:
            raise OSError(28, "No space left on device")
        step(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", step_until_the_disk_is_full)
        assert "No space left" in refusal(capsys, *command, tmp_path / "out")
    return tmp_path / "out"


@pytest.mark.parametrize("content", DAMAGED_OPTIONS, ids=range(len(DAMAGED_OPTIONS)))
def test_damaged_options_are_replaced_while_no_step_is_saved(tmp_path, content):
    folder = RunFolder(tmp_path)
    folder.begin(OPTIONS)
    options = folder.work / "options.json"
    whole = options.read_bytes()
    options.write_bytes(content)
    with folder.claimed():
        folder.begin(OPTIONS)
    assert options.read_bytes() == whole


def test_damaged_options_keep_the_saved_steps_and_the_named_cure_works(adp, command, interrupted, capsys):
    work = interrupted / "unfinished"
    state = (work / "state.pt").read_bytes()
    for content in DAMAGED_OPTIONS:
        (work / "options.json").write_bytes(content)
        assert "options.json is damaged" in refusal(capsys, *command, interrupted)
    (work / "options.json").unlink()
    assert f"rename {work / 'new.json'} to options.json" in refusal(capsys, *command, interrupted)
    assert (work / "state.pt").read_bytes() == state
    (work / "new.json").rename(work / "options.json")
    assert adp("train", *command, interrupted)["resumed_at"] == 2


def test_a_damaged_state_is_refused_and_kept(command, interrupted, capsys):
    path = interrupted / "unfinished/state.pt"
    whole = path.read_bytes()
    middle = len(whole) // 2
    with_a_hole = whole[:middle] + bytes(4096) + whole[middle + 4096 :]
    for content in (b"", b"text", whole[:middle], with_a_hole):
        path.write_bytes(content)
        assert "state.pt is damaged" in refusal(capsys, *command, interrupted)
        assert path.read_bytes() == content


@pytest.mark.slow
def test_damaged_samples_are_made_again_and_the_result_is_the_same(adp, command, interrupted, tmp_path):
    adp("train", *command, tmp_path / "unbroken")
    expected = tensors_of(tmp_path / "unbroken")
    cuts = [("labels.npy", 0), ("labels.npy", 1001), ("frames.bin", 0), ("frames.bin", 4096)]
    for name, length in cuts:
        out = shutil.copytree(interrupted, tmp_path / f"{name}-{length}")
        path = out / "unfinished" / name
        path.write_bytes(path.read_bytes()[:length])
        assert adp("train", *command, out)["resumed_at"] == 2
        torch.testing.assert_close(tensors_of(out), expected, atol=0, rtol=0)
