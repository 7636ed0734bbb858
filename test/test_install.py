"""The package away from its checkout: installed from a wheel, and copied as colcon copies it."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml
from common import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.fixture
def source(tmp_path):
    junk = shutil.ignore_patterns(".*", "build", "install", "log", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "sourcé tree", ignore=junk)


def test_a_wheel_runs_the_simulated_task(source, tmp_path):
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
    shutil.rmtree(source)
    prefix = tmp_path / "prefix"
    install = ["install", "--no-deps", "--ignore-installed", "--prefix", prefix, *tmp_path.glob("*.whl")]
    subprocess.run([*PIP, *install], check=True)
    env = os.environ | {"PYTHONPATH": str(next(prefix.rglob("site-packages")))}
    code = "from adp_ros.files import SHARE; print(SHARE)"
    share = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=tmp_path, text=True).strip()
    assert share == str(prefix / "share/adp_ros") and Path(share, "launch/jaco2.launch.py").is_file()
    printed = subprocess.check_output(
        [prefix / "bin/adp", "eval", "--task", "cube", "--episodes", "1", "--json"], env=env, cwd=tmp_path
    )
    assert json.loads(printed)["success_rate"] == 1


def test_a_colcon_install_finds_the_checkouts_venv_from_a_python_without_torch(source, tmp_path):
    prefix, system = tmp_path / "install", tmp_path / "system"
    install = ["install", "--prefix", prefix, "--single-version-externally-managed", "--record", tmp_path / "record"]
    subprocess.run([sys.executable, "setup.py", "--quiet", *install], cwd=source, check=True)
    system.mkdir()
    (system / "yaml").symlink_to(Path(yaml.__file__).parent)
    library = sysconfig.get_path("purelib", vars={"base": str(prefix)})
    env = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "ADP_PYTHON")}
    env["PYTHONPATH"] = os.pathsep.join([library, str(system)])
    command = [
        os.path.realpath(sys.executable),
        "-S",
        "-m",
        "adp_ros",
        "eval",
        "--task",
        "cube",
        "--episodes",
        "1",
        "--json",
    ]

    hopeless = subprocess.run(command, env=env | {"ADP_PYTHON": "/bin/false"}, cwd=tmp_path, capture_output=True)
    assert hopeless.returncode == 2 and b"make setup" in hopeless.stderr
    (source / ".venv").symlink_to(sys.prefix)
    assert json.loads(subprocess.check_output(command, env=env, cwd=tmp_path))["success_rate"] == 1


def test_setup_runs_through_a_link_as_colcons_symlink_install_runs_it(source, tmp_path):
    build = tmp_path / "build"
    build.mkdir()
    for name in ("setup.py", "setup.cfg", "package.xml", "adp_ros", "resource", "config", "launch", "urdf"):
        (build / name).symlink_to(source / name)
    subprocess.run([sys.executable, "setup.py", "--quiet", "egg_info"], cwd=build, check=True)
    assert "numpy" in (build / "adp_ros.egg-info/requires.txt").read_text()

    (source / ".venv").symlink_to(sys.prefix)
    code = (
        "from adp_ros.files import SHARE\n"
        "from adp_ros.ros.launching import find_python\n"
        "print(SHARE)\n"
        "print(find_python('torch'))\n"
    )
    env = {name: value for name, value in os.environ.items() if name != "ADP_PYTHON"}
    env["PYTHONPATH"] = str(build)
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=tmp_path, text=True)
    assert printed.splitlines() == [str(source), str(source / ".venv/bin/python")]


@pytest.mark.parametrize(
    ("build", "installed", "answers", "commands"),
    [
        ("cpu", "", [True], ["install"]),
        ("cpu", "", [False, True], ["install", "install from the index"]),
        ("cpu", "", [False, False], ["install", "install from the index"]),
        ("cpu", "2.0.0+cpu", [True], ["install"]),
        ("cpu", "2.0.0", [], []),
        ("cuda", "", [], []),
        ("cuda", "2.0.0+cu126", [], []),
        ("cuda", "2.0.0+cpu", [True], ["uninstall"]),
    ],
)
def test_setup_takes_the_small_torch_only_where_no_gpu_loses_by_it(capsys, build, installed, answers, commands):
    prepare, ran = runpy.run_path(str(ROOT / "requirements/prepare_torch.py"))["prepare"], []

    def pip(*arguments):
        assert arguments[0] == "uninstall" or arguments[2].endswith("+cpu")
        ran.append(arguments[0] + " from the index" * ("--index-url" in arguments))
        return answers[len(ran) - 1]

    prepare.__globals__["pip"] = pip
    prepare(build, installed)
    assert ran == commands and ("larger build" in capsys.readouterr().out) == (answers == [False, False])
