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
from common import MICRO, ROOT, STATS, TEXT
from mjpeg import Stream
from rigs import RIGS, build_sdk

from adp_ros.arms.remote import RemoteArm
from adp_ros.cli.main import main
from adp_ros.control.action_space import FILE
from adp_ros.policy.model import Model
from adp_ros.ros.client import connected
from adp_ros.settings import resolve
from adp_ros.training import export
from adp_ros.training.tiny import expert_samples

# Every feature of the public model, at a size that loads in milliseconds.


def is_live(item):
    return bool({"ros", "make_rig", "hosts"} & set(item.fixturenames)) or item.path.stem in (
        "test_stages",
        "test_cameras",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Live tests mostly wait, so one worker takes them, as the largest group, and the other starts on the rest."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("live" if is_live(item) else item.path.stem))
        if is_live(item):
            item.add_marker(pytest.mark.live)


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
    model.head.fc2.weight[-1] *= 0.1  # or its gripper would be far outside 0 to 1, which stops an arm
    export.write_checkpoint(folder, model, TEXT, {"table": STATS}, expert_samples.action_space())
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
def stream():
    with closing(Stream()) as camera:
        yield camera


@pytest.fixture
def page():
    from browser import open_page

    with open_page() as opened:
        yield opened
