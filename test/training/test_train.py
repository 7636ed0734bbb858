"""`adp train` on recorded episodes, from a micro model in the layout of openvla/openvla-7b."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from common import STATS, edit_json
from safetensors.torch import load_file
from trainings import SPACE, WORDINGS, episode, refusal, tensors_of

from adp_ros.cli.main import main
from adp_ros.control.action_space import FILE, ActionSpace
from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.head import Head
from adp_ros.policy.precision import PRECISIONS
from adp_ros.policy.shape import SHAPE_7B
from adp_ros.policy.weights import empty_model, load_model
from adp_ros.training import adapters, augment, export, inherit, lora, recordings
from adp_ros.training.batches import Batches
from adp_ros.training.folder import RunFolder
from adp_ros.training.options import TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import predict
from adp_ros.training.samples import Samples
from adp_ros.training.tiny.expert_samples import action_space
from adp_ros.training.tiny.from_recordings import source_with_goals
from adp_ros.training.trainer import Trainer

CPU = torch.device("cpu")


def prepared(folder, base, episodes, dtype="float32"):
    source = recordings.source(episodes)
    opened = lora.open_base(base, source.space)
    recipe = lora.LoraRecipe(opened, load_model(opened, CPU, PRECISIONS[dtype]))
    Samples.write(folder, source, 56)
    return source, recipe, Batches(Samples(folder, source, 56), source, recipe, ProcessGroup(CPU), 4)


def normalised(policy, actions):
    """Without the clip."""
    quantiles = policy.action_quantiles
    return np.where(quantiles.mask, 2 * (actions - quantiles.low) / quantiles.span - 1, actions)


@pytest.mark.slow
def test_lora_overfits_and_the_result_needs_nothing_else(adp, base, episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "SHARD_VALUES", 100_000)
    monkeypatch.setattr("adp_ros.training.run.REPORTS", 2)
    episodes[2:] = [replace(episodes[2], instruction="cube on the plate")]  # one of each task, so none is held out
    out = tmp_path / "résultat [1]"
    result = adp("train", "DIR", "--base", base, "--out", out, "--steps", 60, "--batch", 4, "--snapshots", 1)
    policy = Policy.load(out, "cpu")
    assert policy.action_space == SPACE.model_copy(update={"instruction": "cube on plate"})
    for taught in episodes:
        actions = policy.predict(next(taught.frames()), taught.instruction, taught.proprio[0]).actions
        assert np.abs(actions - taught.actions[:8])[:, :6].mean() < 0.012  # one answer for all would be 0.03 off
        assert ((actions[:, 6] > 0.5) == taught.actions[0, 6]).all()
    assert result["snapshots"] == [str(out / "step_000030")] and Policy.load(out / "step_000030", "cpu").action_space
    assert (out / "loss.png").read_bytes().startswith(b"\x89PNG") and not (out / "unfinished").exists()

    before, after = tensors_of(base), tensors_of(out)
    adapter = load_file(out / "lora_adapter/adapter_model.safetensors")
    adapted = set()
    for name, weight in before.items():
        a, b = (adapter.get(f"base_model.model.{name.replace('.weight', f'.lora_{x}.weight')}") for x in "AB")
        if a is not None:
            assert len(a) == 32 and b.abs().max() > 0, f"{name} got no gradient"
            weight = weight + 0.5 * (b.flatten(1) @ a.flatten(1)).view_as(weight)
            adapted.add(name)
        torch.testing.assert_close(after[name], weight, atol=1e-6, rtol=0)
    unused = ("lm_head", "embed_tokens", "featurizer.blocks.2")
    assert adapted == {n for n, w in before.items() if w.ndim in (2, 4) and not any(part in n for part in unused)}
    assert len(list(out.glob("model-*"))) > 1 and (out / "modeling_prismatic.py").is_file()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.1)])
def test_the_live_path_repeats_training_and_merged_is_base_plus_adapter(base, episodes, tmp_path, dtype, tolerance):
    source, recipe, batches = prepared(tmp_path, base, episodes, dtype)
    for name, parameter in recipe.trained_parameters().items():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.2)
    recipe.write(tmp_path / "out", {"data": batches.stats}, source.space)
    policy, seen = Policy.load(tmp_path / "out", "cpu"), []
    for module in (policy.model.towers[0], policy.model.proprio):
        module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    for number, step in [(0, 0), (1, 2)]:
        taught, (batch,) = episodes[number], batches.of(np.array([10 * number + step]), np.zeros(1), 0)
        live = policy.predict(list(taught.frames())[step], taught.instruction, taught.proprio[step]).actions
        pixels, proprio = seen
        seen.clear()
        assert np.array_equal(pixels[None], augment.centred(batch.pixels))
        assert np.array_equal(proprio, batch.proprio.astype(np.float32)) and abs(proprio[0, 7]) < 1e-3
        assert batch.token_ids[0].tolist() == policy.text.token_ids(taught.instruction)
        np.testing.assert_allclose(
            policy.action_quantiles.restore(batch.actions[0]), taught.actions[step:][:8], atol=1e-6
        )
        with torch.autocast("cpu", enabled=dtype == "bfloat16"):
            trained = predict(recipe.model, batch, augment.centred(batch.pixels))
        np.testing.assert_allclose(normalised(policy, live), trained[0].detach(), atol=tolerance)


def test_the_7b_model_gets_ofts_adapters():
    """OFT prints 110,828,288, of which 2,859,008 are on layers that never reach the actions."""
    model = empty_model(SHAPE_7B)
    with torch.device("meta"):
        adapters.add(model)
    assert sum(p.numel() for p in model.parameters() if p.requires_grad) == 110_828_288 - 2_859_008


def test_samples_end_with_their_episode_and_whole_episodes_are_held_out(base, episodes, tmp_path):
    episodes[4:] = [replace(episode(4), name="episode_4#1"), replace(episode(7), name="episode_4#2")]
    _, _, batches = prepared(tmp_path, base, episodes)
    assert batches.training_rows.tolist() == [10 * number + step for number in range(3) for step in range(3)]
    assert batches.validation_rows.tolist() == [30, 31, 32, 40, 41, 42, 50, 51, 52]
    parts = list(batches.training(0, 0, 16))
    assert sum(len(part.pixels) for part in parts) == 16 and max(len(part.pixels) for part in parts) == 4
    assert len({part.token_ids.shape[1] for part in parts}) == 2


def test_the_goals_are_where_the_tool_next_closes_and_next_opens():
    taught = episode(0)
    taught.actions[:, 6] = [1, 1, 0, 0, 1, 1, 0, 1, 1, 1]
    source = source_with_goals([episode(1), taught])
    goals_m = np.array([label for _, label in source.make(14)], source.label_type)["goals_m"][10:]
    places_m = np.vstack([taught.proprio[:, :3], np.full(3, np.nan)])
    np.testing.assert_allclose(goals_m[:, 0], places_m[[2, 2, 2, 6, 6, 6, 6, -1, -1, -1]], atol=1e-6)
    np.testing.assert_allclose(goals_m[:, 1], places_m[[4, 4, 4, 4, 4, 7, 7, 7, -1, -1]], atol=1e-6)


def test_the_rate_drops_tenfold_after_two_thirds_and_damaged_weights_end_the_run(base, episodes, tmp_path):
    _, recipe, batches = prepared(tmp_path, base, episodes)
    trainer, rates = Trainer(recipe, batches, TrainingPlan(3, None, 1, 0, 0), ProcessGroup(CPU), torch.float32), []
    for _ in range(3):
        trainer.step()
        rates.append(trainer._optimisers[0].param_groups[0]["lr"])
    assert rates == pytest.approx([5e-4, 5e-4, 5e-5])
    recipe.model.llama.norm.weight.fill_(np.nan)
    with pytest.raises(AdpError, match="step 4 is not finite"):
        trainer.step()


def test_the_augmentation_is_ofts():
    def changed(pixels, *draws):
        return augment.augmented(pixels, np.array(draws, float)).astype(int)

    ramp = np.broadcast_to(np.arange(224, dtype=np.uint8)[None, :, None], (224, 224, 3)).copy()
    assert np.abs(changed(ramp, 0, 0, 0, 0, 0, 0) - augment.centred(ramp[None])[0]).max() <= 1
    assert changed(ramp, -1, 0, 0, 0, 0, 0)[0, [0, -1], 0].tolist() == [0, 211]
    assert changed(ramp, 1, 0, 0, 0, 0, 0)[0, [0, -1], 0].tolist() == [11, 223]
    assert np.ptp(changed(ramp, 0, 0, 0, -1, 0, 0)) == pytest.approx(0.8 * 223 * 0.9**0.5, abs=1)
    colour = np.full((8, 8, 3), [200, 100, 100], np.uint8)
    for draws, expected in [
        ((1, 1, 0, 0), [251, 151, 151]),  # brightness adds, and contrast keeps each channel's mean
        ((0, 0, 1, 0), [200, 80, 80]),
        ((0, 0, 0, 1), [200, 130, 100]),
        ((0, 0, 0, -1), [200, 100, 130]),
        ((-1, 0, 1, 0), [149, 29, 29]),  # saturation comes after brightness
    ]:
        np.testing.assert_allclose(changed(colour, 0, 0, *draws)[4, 4], expected, atol=1)


def test_a_libero_base_gives_our_space_and_keeps_its_head(adp, micro, episodes, tmp_path):
    edit_json(micro / "dataset_statistics.json", lambda stats: stats.update(libero_goal_no_noops=stats.pop("table")))
    assert Policy.load(micro, "cpu").action_space.made_for == "libero"
    episodes[:] = [episode(0, space=SPACE.model_copy(update={"proprio": "none", "gripper_open": -1.0}))]
    episodes[0].actions[:, 6] = -1
    result = adp("train", "DIR", "--base", micro, "--out", tmp_path / "out", "--hours", 1e-9, "--dtype", "bfloat16")
    policy = Policy.load(tmp_path / "out", "cpu")
    assert (result["steps"], result["validation_l1"], policy.shape.proprio_values) == (1, None, 0)
    assert (policy.own_action_space.made_for, policy.own_action_space.gripper_open) == ("real", 1)
    assert json.loads((tmp_path / "out/dataset_statistics.json").read_text())["demonstrations"]["action"]["min"][6] == 1
    name = "action_head.model.fc1.weight"
    assert 0 < (tensors_of(tmp_path / "out")[name] - tensors_of(micro)[name]).abs().max() < 1e-3


def state_space(folder, **changes):
    (folder / FILE).write_text(yaml.safe_dump(SPACE.model_dump(mode="json") | changes))


def real_actions(folder, proprio):
    """In m/s, rad/s and the share to which the gripper is open."""
    policy = Policy.load(folder, "cpu")
    space = policy.action_space or SPACE
    actions = policy.predict(next(episode(0).frames()), WORDINGS[0], proprio).actions
    actions[:, :3] *= space.linear_m_s_per_unit
    actions[:, 3:6] *= space.angular_rad_s_per_unit
    actions[:, 6] = (actions[:, 6] - space.gripper_closed) / (space.gripper_open - space.gripper_closed)
    return actions


KNOWN_PROPRIO = np.linspace(-0.9, 2.9, 8)  # inside the base's range, and partly outside that of the episodes


@pytest.mark.parametrize(
    "changes",
    [
        None,
        {},
        {"normalisation": "min_max"},
        {"linear_m_s_per_unit": 10, "angular_rad_s_per_unit": 0.5, "rate_hz": 20},
        {"gripper_closed": 1, "gripper_open": -1},
        {"arm": "kortex"},
    ],
)
def test_training_starts_from_the_actions_of_its_base(adp, micro, episodes, tmp_path, monkeypatch, changes):
    if changes is not None:
        state_space(micro, **changes)
    bounds = {
        "action": STATS["action"] | {"min": [-0.3] * 7, "max": [0.2] * 7, "mask": [True] * 7},
        "proprio": STATS["proprio"] | {"min": [-1.5] * 8, "max": [4.0] * 8},
    }
    edit_json(micro / "dataset_statistics.json", lambda stats: stats.update(table=bounds))
    monkeypatch.setattr(lora, "LEARNING_RATE", 0.0)
    adp("train", "DIR", "--base", micro, "--out", tmp_path / "out", "--steps", 1, "--batch", 1)
    before = real_actions(micro, KNOWN_PROPRIO)
    np.testing.assert_allclose(real_actions(tmp_path / "out", KNOWN_PROPRIO), before, atol=2e-5)
    assert Policy.load(tmp_path / "out", "cpu").action_space == SPACE.model_copy(update={"instruction": WORDINGS[0]})


@pytest.mark.slow
def test_one_step_keeps_the_actions_and_values_beyond_the_old_range_are_learnt(adp, micro, episodes, tmp_path):
    del episodes[1:]
    taught = episodes[0]
    taught.actions[:, 2] = 0.2  # the base's range ends at 0.05
    taught.proprio[:, 0] = np.linspace(5, 6, 10)  # at 3
    taught.proprio[:, 1] = np.linspace(500, 600, 10)
    command = ["train", "DIR", "--base", micro, "--batch", 2, "--snapshots", 0, "--out"]
    adp(*command, tmp_path / "one", "--steps", 1)
    proprio = KNOWN_PROPRIO.copy()
    proprio[1] = 1  # a range that grew so much starts from its old middle
    change = np.abs(real_actions(tmp_path / "one", proprio) - real_actions(micro, proprio))
    assert change[:, :6].max() < 0.002  # m/s and rad/s
    assert change[:, 6].max() < 0.01  # of the gripper's stroke

    adp(*command, tmp_path / "many", "--steps", 40)
    assert real_actions(tmp_path / "many", taught.proprio[0])[:, 2] == pytest.approx(0.2, abs=0.03)
    seen = Policy.load(tmp_path / "many", "cpu")._proprio.normalise(taught.proprio[1:-1])
    assert (np.diff(seen[:, :2], axis=0) > 0).all()


@pytest.mark.parametrize(
    ("changes", "carries_over", "words"),
    [
        ({"frame": "tool"}, False, "acts in the tool frame"),
        ({"made_for": "libero"}, False, "made for LIBERO"),
        ({"chunk_steps": 5}, False, "another chunk length"),
        ({"arm": "kortex", "rate_hz": 20}, True, "differ in arm, rate_hz"),
    ],
)
def test_the_user_is_told_when_a_base_does_not_fit_the_data(micro, changes, carries_over, words):
    state_space(micro, **changes)
    ranges, note = inherit.read_base_ranges(Checkpoint(micro), SPACE)
    assert (ranges is not None) == carries_over
    assert words in note


def test_a_base_with_several_statistics_is_not_guessed_at(micro, episodes, tmp_path, capsys):
    edit_json(micro / "dataset_statistics.json", lambda stats: stats.update(shelf=STATS))
    command = ["DIR", "--base", micro, "--out", tmp_path / "out"]
    said = refusal(capsys, *command)
    assert "2 data sets (table, shelf)" in said and "--stats-key" in said
    assert "Did you mean 'shelf'" in refusal(capsys, *command, "--stats-key", "shelve")
    (micro / "dataset_statistics.json").unlink()
    assert "no data sets" in refusal(capsys, *command, "--stats-key", "shelf")


def test_the_stats_key_chooses_the_actions_to_go_on_from_and_a_resumed_run_keeps_it(
    adp, micro, episodes, tmp_path, monkeypatch, capsys
):
    def actions(folder, key=None):
        policy = Policy.load(folder, "cpu", stats_key=key)
        return policy.predict(next(episode(0).frames()), WORDINGS[0], KNOWN_PROPRIO).actions

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    shelf = STATS | {"action": STATS["action"] | {"q01": [-0.3] * 7, "q99": [0.6] * 7}}
    edit_json(micro / "dataset_statistics.json", lambda stats: stats.update(shelf=shelf))
    monkeypatch.setattr(lora, "LEARNING_RATE", 0.0)
    command = ["DIR", "--base", micro, "--out", tmp_path / "out", "--steps", 1, "--batch", 1]
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "deliver", full_disk)
        assert "No space left" in refusal(capsys, *command, "--stats-key", "shelf")
    assert "--stats-key was shelf and is table" in refusal(capsys, *command, "--stats-key", "table")
    assert adp("train", *command, "--stats-key", "shelf")["resumed_at"] == 1
    np.testing.assert_allclose(actions(tmp_path / "out"), actions(micro, "shelf"), atol=2e-5)
    assert np.abs(actions(micro, "shelf") - actions(micro, "table")).max() > 0.05


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.slow
def test_a_run_from_a_checkpoint_resumes_as_it_began(adp, micro, episodes, tmp_path, monkeypatch, first_release):
    monkeypatch.setattr("adp_ros.training.run.REPORTS", 2)
    command = ["train", "DIR", "--base", micro, "--steps", 4, "--batch", 2, "--snapshots", 0, "--out"]
    save = Trainer.save

    def save_and_fail(self, path):
        save(self, path)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        if first_release:  # which used the data's statistics alone
            patch.setattr(inherit, "read_base_ranges", lambda *_: (None, ""))
        adp(*command, tmp_path / "unbroken")
        patch.setattr(Trainer, "save", save_and_fail)
        assert main([*map(str, command), str(tmp_path / "out")]) == 2
    assert adp(*command, tmp_path / "out")["resumed_at"] == 2
    assert np.array_equal(
        real_actions(tmp_path / "out", KNOWN_PROPRIO), real_actions(tmp_path / "unbroken", KNOWN_PROPRIO)
    )


def test_tiny_takes_any_instruction_two_views_and_a_real_arm(adp, episodes, tmp_path, caplog):
    episodes[:] = [replace(taught, instruction="Ouvre le tiroir, s'il te plaît: 引き出し") for taught in episodes]
    result = adp("train", "DIR", "--base", "Tiny", "--out", tmp_path / "out", "--steps", 2, "--batch", 4)
    policy, taught = Policy.load(tmp_path / "out", "cpu"), episodes[4]
    assert policy.action_space == SPACE.model_copy(update={"instruction": taught.instruction})
    errors = [
        policy.action_quantiles.normalise(taught.actions[0]) - normalised(policy, actions)
        for images, proprio in zip(taught.frames(), taught.proprio[:3], strict=False)
        for actions in [policy.predict(images, taught.instruction, proprio).actions]
    ]
    assert result["validation_l1"] == pytest.approx(np.abs(errors).mean(), abs=1e-4)
    assert "does not know" not in caplog.text


@pytest.mark.parametrize("where", ["step", "save", "deliver"])
@pytest.mark.slow
def test_an_interrupted_run_ends_as_an_unbroken_one(adp, base, episodes, tmp_path, monkeypatch, capsys, where):
    monkeypatch.setattr("adp_ros.training.run.REPORTS", 2)
    command = ["DIR", "--base", base, "--steps", 4, "--batch", 2, "--snapshots", 1, "--out"]
    adp("train", *command, tmp_path / "unbroken")
    owner = RunFolder if where == "deliver" else Trainer
    real = getattr(owner, where)

    def full_disk(self, *arguments):
        if where == "deliver":
            real(self, *arguments)
        elif self.steps < 3:
            return real(self, *arguments)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(owner, where, full_disk)
        assert "No space left on device. Once that" in refusal(capsys, *command, tmp_path / "out")
    if where != "deliver":
        with pytest.raises(AdpError, match="has not finished"):
            Policy.load(tmp_path / "out", "cpu")
    assert "--seed was 0 and is 1" in refusal(capsys, *command, tmp_path / "out", "--seed", 1)
    episodes.append(episode(5))
    assert "the data was 50 recorded steps" in refusal(capsys, *command, tmp_path / "out")
    episodes.pop()
    assert adp("train", *command, tmp_path / "out")["resumed_at"] == (4 if where == "deliver" else 2)
    torch.testing.assert_close(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "unbroken"), atol=0, rtol=0)


def test_bad_requests_are_refused_before_any_work(base, episodes, tmp_path, capsys, monkeypatch):
    out = tmp_path / "out"
    command = ["DIR", "--base", base, "--out", out]
    assert "Name the episodes" in refusal(capsys, *command[1:])
    assert "--frames is for" in refusal(capsys, *command, "--frames", 5)
    assert "no action head" in refusal(capsys, *command, "--stats-key", "table")
    assert "starts from scratch" in refusal(capsys, *command, "--base", "tiny", "--stats-key", "table")
    assert "does not train in int8" in refusal(capsys, *command, "--dtype", "int8")
    assert "Did you mean 'tiny'" in refusal(capsys, *command, "--base", "Tiney")
    assert "no checkpoint folder at 'gone'" in refusal(capsys, *command, "--base", "gone") and not out.exists()
    assert "is no checkpoint" in refusal(capsys, *command, "--base", tmp_path)
    assert "not empty" in refusal(capsys, *command, "--out", base)
    assert "Cannot make the folder" in refusal(capsys, *command, "--out", base / "config.json")
    with RunFolder(out).claimed():
        assert "Another run is writing" in refusal(capsys, *command)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "openvla/openvla-7b needs an NVIDIA GPU" in refusal(capsys, "DIR", "--out", out)
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10**6))
    assert "fewer --snapshots" in refusal(capsys, *command) and not list(out.rglob("*.bin"))
    episodes[:] = [episode(0, length=7)]
    assert "Record longer ones" in refusal(capsys, *command)


@pytest.mark.slow
def test_two_processes_survive_kill_9_and_match_one(adp, base, tmp_path, unchecked):
    import demos

    demos.sketch(tmp_path / "data", demos.moves((8, 0.05, 1), (8, -0.03, 0)))
    command = ["train", tmp_path / "data", "--base", base, "--steps", 6, "--batch", 3, "--snapshots", 0, "--out"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo", "WORLD_SIZE": "2"}
    pair = [
        subprocess.Popen(
            [sys.executable, "-m", "adp_ros", *map(str, command), tmp_path / "two", "--compute", "cpu"],
            env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        assert any(line.startswith("step 3:") for line in pair[0].stderr)
    finally:
        for process in pair:
            process.send_signal(signal.SIGKILL)
            process.communicate()
    resumed, alone = adp(*command, tmp_path / "two"), adp(*command, tmp_path / "one")
    assert resumed["resumed_at"] >= 3 and resumed["l1"] == pytest.approx(alone["l1"], rel=1e-4)
    one, two, start = (tensors_of(folder) for folder in (tmp_path / "one", tmp_path / "two", base))
    for name in start:
        assert (one[name] - two[name]).norm() <= 0.01 * (one[name] - start[name]).norm(), name
    assert ActionSpace.read(tmp_path / "two" / FILE) == action_space()


@pytest.mark.parametrize(
    ("has_instructions", "dtype", "used"),
    [(True, "auto", torch.bfloat16), (True, "float32", torch.float32), (False, "auto", torch.float32)],
)
def test_tiny_steps_use_bfloat16_only_where_it_is_fast(
    adp, episodes, tmp_path, monkeypatch, has_instructions, dtype, used
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_instructions})
    seen, forward = set(), Head.forward

    def watch(self, states):
        actions = forward(self, states)
        if torch.is_grad_enabled():
            seen.add(actions.dtype)
        return actions

    monkeypatch.setattr(Head, "forward", watch)
    adp("train", "DIR", "--base", "tiny", "--steps", 1, "--batch", 2, "--dtype", dtype, "--out", tmp_path / "out")
    assert seen == {used} and {tensor.dtype for tensor in tensors_of(tmp_path / "out").values()} == {torch.float32}
