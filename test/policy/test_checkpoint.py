"""What loads, and what is refused by name."""

import codecs
import json
import os
import shutil

import numpy as np
import pytest
import torch
from common import STATS, edit_json
from safetensors.torch import load_file, save_file

from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY, CONFIG
from adp_ros.policy import Policy

HEAD = "action_head--latest_checkpoint.pt"
PROPRIO = "proprio_projector--latest_checkpoint.pt"
FILES = [
    HEAD,
    "model.safetensors",
    "config.json",
    "preprocessor_config.json",
    "dataset_statistics.json",
    "tokenizer.json",
]
UP = "language_model.model.layers.1.mlp.up_proj"


def actions(folder, frames, **options):
    return Policy.load(folder, "cpu", **options).predict(frames, "cube on plate", np.zeros(8)).actions


def edit_tensors(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


def test_the_public_extras_change_nothing(micro, frames):
    """Shards, `module.` prefixes, a LoRA that is already merged, remote code and pre-training statistics."""
    expected = actions(micro, frames)
    tensors = load_file(micro / "model.safetensors") | {"language_model.lm_head.weight": torch.ones(4, 64)}
    files = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: tensors[name] for name in files if files[name] == file}, micro / file)
    (micro / "model.safetensors").unlink()
    (micro / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    torch.save({f"module.{name}": value for name, value in torch.load(micro / HEAD).items()}, micro / HEAD)
    (micro / "lora_adapter").mkdir()
    lora = {
        f"base_model.model.{UP}.lora_A.weight": torch.ones(2, 64),
        f"base_model.model.{UP}.lora_B.weight": torch.ones(112, 2),
    }
    save_file(lora, micro / "lora_adapter/adapter_model.safetensors")
    (micro / "modeling_prismatic.py").write_text("raise SystemExit")
    edit_json(micro / "config.json", lambda config: config.update(norm_stats={"table": {}}))
    assert np.array_equal(actions(micro, frames), expected)

    (micro / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(AdpError, match=r"model-00002-of-00002\.safetensors is missing"):
        Policy.load(micro, "cpu")


def test_documents_saved_by_a_windows_editor_load(micro, frames):
    expected = actions(micro, frames)
    for path in micro.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert np.array_equal(actions(micro, frames), expected)


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named(micro, name):
    (micro / name).unlink()
    with pytest.raises(AdpError, match=name.split("--")[0]):
        Policy.load(micro, "cpu")


@pytest.mark.parametrize("name", [*FILES, PROPRIO])
@pytest.mark.parametrize("share", [0, 0.1, 0.99])
def test_a_truncated_file_is_named(micro, name, share):
    content = (micro / name).read_bytes()
    (micro / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(AdpError, match=f"{name} is truncated"):
        Policy.load(micro, "cpu")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "vision_backbone--latest_checkpoint.pt").touch(), "FiLM"),
        (lambda f: (f / "noisy_action_projector--latest_checkpoint.pt").touch(), "diffusion"),
        (lambda f: torch.save({"module.noise_predictor.mlp_resnet.fc1.bias": torch.ones(1)}, f / HEAD), "diffusion"),
        (lambda f: (f / HEAD).unlink(), "discrete"),
        (lambda f: shutil.copy(f / HEAD, f / "action_head--5000_checkpoint.pt"), "mixes training steps"),
        (lambda f: (f / PROPRIO).rename(f / "proprio_projector--5_checkpoint.pt"), "mixes training steps"),
        (lambda f: (f / "model.safetensors").unlink() or (f / "lora_adapter").mkdir(), "Merge it first"),
        (lambda f: edit_tensors(f, lambda t: t.pop(f"{UP}.weight")), "up_proj.weight in .* is missing"),
        (lambda f: edit_tensors(f, lambda t: t.update({f"{UP}.weight": torch.ones(3)})), r"has shape \(3,\)"),
        (lambda f: edit_tensors(f, lambda t: t.update({f"{UP}.lora_A.weight": torch.ones(3)})), "ignore: .*lora_A"),
        (lambda f: edit_json(f / "config.json", lambda c: c["text_config"].update(num_hidden_layers=4)), "num_hidden"),
        (lambda f: edit_json(f / "config.json", lambda c: c["text_config"].update(rope_scaling={})), "rope_scaling"),
        (lambda f: edit_json(f / "config.json", lambda c: c["adp"].update(format=2)), "Update adp_ros"),
        (lambda f: edit_json(f / "preprocessor_config.json", lambda c: c.update(tvf_do_letterbox=True)), "letterbox"),
        (lambda f: edit_json(f / "dataset_statistics.json", lambda s: s["table"].pop("proprio")), "'proprio' stat"),
    ],
)
def test_what_cannot_run_is_refused(micro, damage, message):
    damage(micro)
    with pytest.raises(AdpError, match=message):
        Policy.load(micro, "cpu")


def test_a_pickle_never_runs(micro, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model.fc1.weight": Payload()}, micro / HEAD)
    with pytest.raises(AdpError, match="unsafe"):
        Policy.load(micro, "cpu")
    assert not (tmp_path / "ran").exists()


def test_damaged_weights_give_no_actions(micro, frames):
    edit_tensors(micro, lambda tensors: tensors[f"{UP}.weight"].fill_(np.nan))
    with pytest.raises(AdpError, match="not finite"):
        actions(micro, frames)


def test_one_of_several_statistics_must_be_chosen(micro, frames):
    expected = actions(micro, frames)
    doubled = STATS | {"action": STATS["action"] | {"q01": [-0.2] * 7, "q99": [0.1] * 7}}
    edit_json(micro / "dataset_statistics.json", lambda stats: stats.update(shelf=doubled))
    with pytest.raises(AdpError, match="stats_key to one of: table, shelf"):
        Policy.load(micro, "cpu")
    with pytest.raises(AdpError, match="Did you mean 'shelf'"):
        Policy.load(micro, "cpu", stats_key="shlef")
    np.testing.assert_allclose(actions(micro, frames, stats_key="shelf"), expected * ([2] * 6 + [1]), atol=1e-7)


def write_space(path, lines):
    path.write_text((CONFIG / "action_spaces/jaco2.yaml").read_text() + lines)
    return path


def test_min_max_normalisation_is_honoured_for_actions_and_proprio(micro, frames, tmp_path):
    expected = actions(micro, frames[:1])
    bounds = {
        kind: entry | {"min": entry["q01"], "max": entry["q99"], "q01": [0] * size, "q99": [0.01] * size}
        for (kind, entry), size in zip(STATS.items(), (7, 8), strict=True)
    }
    (micro / "dataset_statistics.json").write_text(json.dumps({"table": bounds}))
    assert not np.allclose(actions(micro, frames[:1]), expected, atol=1e-3)
    write_space(micro / "action_space.yaml", "normalisation: min_max")
    assert np.array_equal(actions(micro, frames[:1]), expected)
    assert np.array_equal(actions(micro, frames[:1], action_space="jaco2"), expected)
    with pytest.raises(AdpError, match="`normalisation: min_max`, but action_space says quantiles"):
        Policy.load(micro, "cpu", action_space=write_space(tmp_path / "other.yaml", "normalisation: quantiles"))


@pytest.mark.parametrize("choice", [None, "jaco2"])
def test_another_chunk_length_is_refused(micro, choice):
    write_space(micro / "action_space.yaml", "chunk_steps: 5")
    with pytest.raises(AdpError, match="chunk length is 5 steps"):
        Policy.load(micro, "cpu", action_space=choice)


@pytest.mark.parametrize(("key", "steps"), [("bridge_orig", 5), ("ALOHA1_fold_shirt", 25)])
def test_a_key_that_shows_another_recipe_runs_only_once_the_recipe_is_stated(micro, frames, tmp_path, key, steps):
    expected = actions(micro, frames[:1])
    (micro / "dataset_statistics.json").write_text(json.dumps({key: STATS, "table": STATS}))
    for choice in (None, "jaco2", write_space(tmp_path / "half.yaml", "chunk_steps: 8")):
        for stats_key in (key, "table"):
            with pytest.raises(AdpError, match=f"'{key}', for which OFT uses `chunk_steps: {steps}`"):
                Policy.load(micro, "cpu", stats_key=stats_key, action_space=choice)
    stated = write_space(tmp_path / "stated.yaml", "chunk_steps: 8\nnormalisation: quantiles")
    assert np.array_equal(actions(micro, frames[:1], stats_key=key, action_space=stated), expected)


def test_inputs_must_agree_with_the_action_space(micro, frames):
    policy = Policy.load(micro, "cpu", action_space="jaco2")
    with pytest.raises(AdpError, match="the views: scene"):
        policy.predict(frames, "cube on plate", np.zeros(8))
    with pytest.raises(AdpError, match="Give its 8 values"):
        policy.predict(frames[:1], "cube on plate")

    (micro / "dataset_statistics.json").write_text(json.dumps({"libero_goal_no_noops": STATS}))
    with pytest.raises(AdpError, match="the views: scene, wrist"):
        actions(micro, frames[:1])


def test_a_model_without_proprio(micro, frames):
    expected = Policy.load(micro, "cpu").predict(frames, "cube on plate").actions
    (micro / PROPRIO).unlink()
    assert np.array_equal(Policy.load(micro, "cpu").predict(frames, "cube on plate").actions, expected)
    with pytest.raises(AdpError, match="has no proprio_projector"):
        actions(micro, frames)
    with pytest.raises(AdpError, match=r"proprio_projector.* is missing"):
        Policy.load(micro, "cpu", action_space="jaco2")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"device": "cuda:99"}, "no device 'cuda:99'"), ({"dtype": "float16"}, "Did you mean 'bfloat16'")],
)
def test_bad_options_are_named(micro, options, message):
    with pytest.raises(AdpError, match=message):
        Policy.load(micro, **options)


def test_the_bundled_policy_is_small():
    assert sum(path.stat().st_size for path in BUNDLED_POLICY.iterdir()) < 5e6
