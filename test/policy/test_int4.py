"""4-bit matrices, and their calibration from a user's episodes to a later start."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from common import MICRO
from demos import SPACE, moves, sketch
from safetensors.torch import load_file, save_file

from adp_ros.benchmark.synthetic import random_model
from adp_ros.cli.main import main
from adp_ros.datasets.steps import read_dataset
from adp_ros.errors import AdpError
from adp_ros.files import BUNDLED_POLICY
from adp_ros.policy import Policy
from adp_ros.policy.calibration import fit_layers, write_calibration
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.int4 import Int4Linear, Int4Matrix, round_for_inputs, round_to_nearest
from adp_ros.policy.model import empty_model
from adp_ros.policy.precision import PRECISIONS, rounded_weights
from adp_ros.policy.self_check import relative_error
from adp_ros.policy.weights import fill
from adp_ros.settings import resolve

CPU = torch.device("cpu")
INT4 = PRECISIONS["int4"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def restored(matrix):
    return Int4Linear(matrix).weight.float()


def test_the_stored_layout_is_that_of_format_1():
    levels = torch.tensor([[[0x21, 0xF0]]], dtype=torch.uint8)
    matrix = Int4Matrix(levels, torch.tensor([[[0.5]]]).bfloat16(), torch.tensor([[[3]]], dtype=torch.uint8))
    assert restored(matrix).tolist() == [[-1.0, -1.5, -0.5, 6.0]]


@pytest.mark.parametrize(("rows", "columns", "group"), [(5, 256, 128), (1030, 48, 16)])
def test_each_weight_is_within_half_a_level(rows, columns, group):
    weight = torch.randn(rows, columns) * torch.logspace(-4, 2, rows)[:, None]
    weight[0] = 0
    weight[1] = weight[1].abs()
    matrix = round_to_nearest(weight)
    assert matrix.levels.shape == (rows, columns // group, group // 2)
    error = (restored(matrix) - weight).abs().view(rows, -1, group)
    assert (error <= 0.57 * matrix.scales).all()  # bfloat16 rounds the scale and the result too
    assert not restored(matrix)[0].any()


def test_calibrating_helps_on_new_inputs_that_have_outliers_and_dead_channels():
    mixing = torch.randn(24, 256)
    gains = torch.ones(256).index_fill(0, torch.tensor([3, 200]), 40).index_fill(0, torch.tensor([7]), 0)
    seen, unseen = ((torch.randn(1000, 24) @ mixing + torch.randn(1000, 256)) * gains for _ in range(2))
    weight = torch.randn(32, 256)
    original = weight.clone()
    matrices = [round_to_nearest(weight), round_for_inputs(weight, seen.T @ seen)]
    nearest, fitted = (relative_error(unseen @ restored(matrix).T, unseen @ weight.T) for matrix in matrices)
    assert fitted < nearest / 5
    assert torch.equal(weight, original)
    assert relative_error(restored(round_for_inputs(weight, torch.zeros(256, 256))), weight) < 0.12


def test_each_layer_is_fitted_to_what_the_rounded_ones_before_it_give():
    exact = random_model(MICRO, CPU, PRECISIONS["bfloat16"])
    x = torch.randn(1, 70, MICRO.width).bfloat16()
    inputs = [x]
    names = rounded_weights(exact, INT4)
    matrices = {}
    for layer in fit_layers(MICRO, exact.get_parameter, names, inputs, CPU):
        matrices |= layer
    assert matrices.keys() == names
    calibration = SimpleNamespace(matrix=lambda name, device: matrices[name])
    llama = fill(empty_model(MICRO), exact.get_parameter, CPU, INT4, calibration).llama
    assert torch.equal(llama(x), llama.norm(inputs[0]))
    with pytest.raises(AdpError, match="not finite"):
        next(fit_layers(MICRO, exact.get_parameter, names, [x * torch.nan], CPU))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """For the bundled policy, with every matrix negated, so that its use shows."""
    model = Policy.load(device="cpu").model
    matrices = {name: round_to_nearest(-model.get_parameter(name)) for name in rounded_weights(model, INT4)}
    path = tmp_path_factory.mktemp("calibration") / "mön fïle.int4"
    write_calibration(path, Checkpoint(BUNDLED_POLICY), [matrices])
    return path


def test_only_int4_reads_a_calibration_and_warns_without_one(stored, caplog):
    def down(**given):
        settings = resolve({"compute": "cpu", "threads": torch.get_num_threads()} | given)
        return Policy.from_settings(settings).model.llama.layers[1].down.weight

    exact = down(calibration=str(stored))
    assert relative_error(down(dtype="int4", calibration=str(stored)), -exact) < 0.15
    assert "adp calibrate" not in caplog.text
    assert relative_error(down(dtype="int4"), exact) < 0.15
    assert "adp calibrate" in caplog.text


def test_a_calibration_outlives_an_edited_action_space_but_not_other_weights(stored, tmp_path):
    folder = shutil.copytree(BUNDLED_POLICY, tmp_path / "copy")
    with (folder / "action_space.yaml").open("a") as file:
        file.write("# a note\n")
    Policy.load(folder, "cpu", "int4", calibration=stored)
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    tensors["language_model.model.layers.2.self_attn.v_proj.weight"] *= 1.01
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(AdpError, match="made for other weights"):
        Policy.load(folder, "cpu", "int4", calibration=stored)


def test_what_is_no_whole_calibration_is_refused(stored, tmp_path):
    (tmp_path / "cut").write_bytes(stored.read_bytes()[:-1])
    (tmp_path / "newer").write_bytes(stored.read_bytes().replace(b'"adp_calibration":"1"', b'"adp_calibration":"2"'))
    (tmp_path / "lacking").write_bytes(stored.read_bytes().replace(b"down.weight.zeros", b"down.weight.zeroz"))
    messages = {
        tmp_path: "is not a file. Make one with `adp calibrate",
        tmp_path / "cut": "damaged",
        tmp_path / "lacking": "damaged",
        tmp_path / "newer": "format 2.*Update",
        BUNDLED_POLICY / "model.safetensors": "is no calibration",
    }
    for path, message in messages.items():
        with pytest.raises(AdpError, match=message):
            Policy.load(device="cpu", dtype="int4", calibration=path)


def test_calibrate_command_from_episodes_to_a_closer_policy(adp, tmp_path, capsys):
    for speed in (0.05, -0.05):
        sketch(tmp_path / "démos", moves((6, speed, 1)))
    out = tmp_path / "new folder" / "cube.int4"
    arguments = ["calibrate", str(tmp_path / "démos"), "--out", str(out), "--compute", "cpu"]
    assert adp(*arguments, "--frames", 5)["frames"] == 5
    assert list(out.parent.iterdir()) == [out]
    (tmp_path / "usual").touch()
    assert out.stat().st_mode == (tmp_path / "usual").stat().st_mode

    episode = read_dataset(tmp_path / "démos")[0]
    call = (list(episode.frames())[1], episode.instruction, episode.proprio[1])  # not one of the five
    exact = Policy.load(device="cpu").predict(*call).actions
    nearest, fitted = (Policy.load(device="cpu", dtype="int4", calibration=path).predict(*call) for path in (None, out))
    assert np.abs(fitted.actions - exact).mean() < np.abs(nearest.actions - exact).mean() / 2

    before = out.read_bytes()
    assert main(arguments) == 2
    assert "exists already" in capsys.readouterr().err and out.read_bytes() == before


def test_calibrating_on_another_arms_episodes_names_the_checkpoint(tmp_path, capsys):
    sketch(tmp_path / "demos", moves((6, 0.05, 1)), space=SPACE.model_copy(update={"made_for": "real"}))
    assert main(["calibrate", str(tmp_path / "demos"), "--out", str(tmp_path / "out"), "--compute", "cpu"]) == 2
    assert "checkpoint's action space is not that of the data: made_for" in capsys.readouterr().err
