import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from rigs import RIGS, build_sdk

from adp_ros.arms.remote import RemoteArm
from adp_ros.cli.main import main
from adp_ros.control.action_space import FILE
from adp_ros.nodes.client import connected
from adp_ros.policy.model import Model
from adp_ros.policy.shape import Shape, TowerShape
from adp_ros.policy.text import Text
from adp_ros.settings import resolve
from adp_ros.training import demos, export

ROOT = Path(__file__).resolve().parents[1]
TEXT = Text.of_words([wording for task in demos.WORDINGS for wording in task])

# Every feature of the public model, at a size that loads in milliseconds.
MICRO = Shape(
    image_size=56,
    patch_size=14,
    towers=(
        TowerShape(32, 64, 2, 2, prefix_tokens=5, layer_scale=True, mean=(0.48, 0.45, 0.4), std=(0.23, 0.22, 0.24)),
        TowerShape(48, 72, 2, 3, prefix_tokens=0, layer_scale=False, mean=(0.5,) * 3, std=(0.5,) * 3),
    ),
    projector_width=80,
    width=64,
    mlp_width=112,
    layers=3,
    heads=4,
    vocabulary=TEXT.tokenizer.get_vocab_size(),
    head_width=64,
    head_blocks=2,
    proprio_values=8,
    norm_eps=1e-6,
    rope_theta=10000.0,
)
STATS = {
    "action": {"q01": [-0.1] * 6 + [0], "q99": [0.05] * 6 + [1], "mask": [True] * 6 + [False]},
    "proprio": {"q01": [-1.0] * 8, "q99": [3.0] * 8},
}


def is_live(item):
    return bool({"ros", "make_rig", "hosts"} & set(item.fixturenames)) or item.path.stem in (
        "test_stages",
        "test_cameras",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Live tests mostly wait, so with two workers the rest run beside them."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("live" if is_live(item) else "rest"))


def pytest_runtest_setup(item):
    if "PYTEST_XDIST_WORKER" in os.environ and not is_live(item):  # on only the time that the live ones leave
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        with suppress(OSError):  # Linux may share the cores by session first, and each graph has its own
            os.setsid()
            Path("/proc/self/autogroup").write_text("19")
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def no_collection_while_live(request):
    """This process also plays cameras and arms, and collecting the whole suite's heap would silence them for 0.4 s."""
    if is_live(request.node):
        gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "oracle").is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session")
def oracle_checkpoint(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oracle")

    def make(variant):
        if not (folder / variant).exists():
            subprocess.run(
                [sys.executable, shared / "oracle/make_checkpoint.py", variant, folder / variant], check=True
            )
        return folder / variant

    yield make
    shutil.rmtree(folder)  # `wide` takes 3 GB


@pytest.fixture
def micro(tmp_path):
    """A random checkpoint with no action space, in a folder with an awkward name."""
    torch.manual_seed(0)
    model, folder = Model(MICRO).requires_grad_(False), tmp_path / "mön modèle [1]"
    for name, parameter in model.named_parameters():
        if isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.Linear):
            parameter *= 1.7
        elif "embed_tokens" in name:
            parameter.normal_(std=0.03)
        else:
            parameter += 0.2 * torch.randn_like(parameter)
    export.write_checkpoint(folder, model, TEXT, {"table": STATS}, demos.action_space())
    (folder / FILE).unlink()
    return folder


@pytest.fixture
def adp(capsys):
    threads = torch.get_num_threads()

    def run(*arguments):
        assert main([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    yield run
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def frames():
    """Two smooth random 640x480 frames."""
    coarse = torch.tensor(np.random.default_rng(0).uniform(-40, 295, (2, 3, 12, 16)))
    smooth = torch.nn.functional.interpolate(coarse, (480, 640), mode="bicubic").clamp(0, 255)
    return list(smooth.permute(0, 2, 3, 1).contiguous().byte().numpy())


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    return build_sdk(tmp_path_factory.mktemp("sdk") / "Kinova é")


@pytest.fixture
def make_rig(sdk, tmp_path, monkeypatch):
    """The double of an arm, which any process started from now on will find."""
    with ExitStack() as stack:

        def make(kind):
            rig = stack.enter_context(closing(RIGS[kind](tmp_path, sdk)))
            for name, value in rig.environment.items():
                monkeypatch.setenv(name, value)
            rig.connect = lambda **more: stack.enter_context(closing(RemoteArm(resolve(rig.settings | more))))
            return rig

        yield make


@pytest.fixture(scope="module")
def ros():
    with connected(resolve({}), shared_memory=True):
        yield


@pytest.fixture
def launch(ros, tmp_path):
    from live import Graph

    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(closing(Graph(tmp_path, *arguments)))


@pytest.fixture
def page():
    from browser import open_page

    with open_page() as opened:
        yield opened


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
