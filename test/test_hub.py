"""Checkpoints from a Hub on loopback, through the Hub's real client."""

import shutil
import time
from pathlib import Path

import pytest
from common import edit_json
from huggingface_hub import constants
from mock_hub import commit, mock_hub

from adp_ros import hub as downloads
from adp_ros.cli.main import main
from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.policy.checkpoint import BASE_FILES, Checkpoint, locate

HEAD = "action_head--latest_checkpoint.pt"
PROPRIO = "proprio_projector--latest_checkpoint.pt"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with mock_hub(tmp_path, monkeypatch) as mock:
        yield mock


def test_a_whole_copy_in_the_cache_needs_no_hub(hub, micro):
    fingerprint = Checkpoint(micro).fingerprint()
    for name in ("trained_on/data.json", "trained_on/scene.jpg", "lora_adapter/adapter_model.safetensors", "evil.py"):
        (micro / name).parent.mkdir(exist_ok=True)
        (micro / name).write_text(name)
    hub.add("lab/micro", micro)
    assert Policy.load("lab/micro", "cpu").fingerprint == fingerprint
    assert "trained_on/scene.jpg" in hub.downloaded and not any("adapter" in f or ".py" in f for f in hub.downloaded)
    hub.asked.clear()
    hub.is_silent = True
    assert Policy.load("lab/micro", "cpu").fingerprint == fingerprint and hub.asked == []


def test_a_silent_hub_and_a_wrong_name_are_told_apart(hub, monkeypatch):
    with pytest.raises(AdpError, match=r"'lab/no' is not a folder.* Check the spelling"):
        locate("lab/no")
    monkeypatch.setattr(downloads, "ANSWER_S", 0.1)
    hub.is_silent = True
    with pytest.raises(AdpError, match=r"ReadTimeout.* Check the network"):
        locate("lab/no")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(AdpError, match="HF_HUB_OFFLINE is set"):
        locate("lab/no")


def test_a_copy_from_an_older_client_is_used_as_it_is_only_if_the_hub_is_silent(hub, micro, monkeypatch, caplog):
    """Such a copy has no list of files. Without its projector, the model would run as if it had no proprio."""
    hub.add("lab/micro", micro)
    revision = commit(hub.repositories["model", "lab/micro"])
    cached = Path(constants.HF_HUB_CACHE, "models--lab--micro")
    folder = shutil.copytree(micro, cached / "snapshots" / revision, ignore=shutil.ignore_patterns(PROPRIO))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(revision)
    with monkeypatch.context() as patch:
        patch.setattr(downloads, "ANSWER_BESIDE_A_COPY_S", 0.1)
        patch.setattr(hub, "is_silent", True)
        assert locate("lab/micro") == folder and "could not confirm" in caplog.text
    assert Policy.load("lab/micro", "cpu").shape.proprio_values == 8 and hub.downloaded == [PROPRIO]


def test_a_cut_download_goes_on_with_the_same_command(hub, micro, monkeypatch, capsys):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # between the client's own retries
    hub.add("lab/micro", micro)
    hub.cut_file = PROPRIO
    command = ["flops", "--sequence", "604", "--views", "1", "--checkpoint", "lab/micro"]
    assert main(command) == 2 and "The same command then goes on" in capsys.readouterr().err
    arrived = set(hub.downloaded)
    hub.cut_file = None
    hub.downloaded.clear()
    assert main(command) == 0 and PROPRIO in hub.downloaded
    assert arrived and not arrived & set(hub.downloaded)


def two_arms(statistics):
    statistics["table"]["action"] = {"q01": [0] * 14, "q99": [1] * 14}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: (f / "vision_backbone--latest_checkpoint.pt").write_text("x"), "FiLM"),
        (lambda f: (f / "noisy_action_projector--latest_checkpoint.pt").write_text("x"), "diffusion"),
        (lambda f: (f / HEAD).unlink(), "discrete"),
        (lambda f: edit_json(f / "dataset_statistics.json", two_arms), "14 values a step"),
        (lambda f: shutil.copy(f / HEAD, f / "action_head--5_checkpoint.pt"), "mixes training steps"),
        (lambda f: (f / "dataset_statistics.json").unlink(), "dataset_statistics.json"),
    ],
)
def test_what_cannot_run_is_refused_before_its_weights_are_fetched(hub, micro, change, message):
    change(micro)
    hub.add("lab/micro", micro)
    with pytest.raises(AdpError, match=f"lab/micro.*{message}"):
        Policy.load("lab/micro", "cpu")
    assert set(hub.downloaded) <= {"dataset_statistics.json"}


def test_a_base_for_training_needs_no_head_or_statistics(hub, micro):
    (micro / HEAD).unlink()
    (micro / "dataset_statistics.json").unlink()
    hub.add("lab/base", micro)
    assert Checkpoint(locate("lab/base", BASE_FILES), needs_head=False).shapes
