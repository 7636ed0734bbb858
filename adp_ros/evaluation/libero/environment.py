"""LIBERO's simulator, kept from prompting, downloading, printing on stdout or writing to the user's home."""

import atexit
import io
import os
import random
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any
from unittest.mock import patch

import numpy as np

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

GLOBAL_SEED = 7
ENVIRONMENT_SEED = 0
RENDER_SIDE = 256
NEWEST_MUJOCO = (3, 3, 2)  # later ones draw libero_object's floor darker than the policies saw it in training
# LIBERO downloads by itself unless its cache has these.
ASSET_FOLDERS = ("articulated_objects", "stable_hope_objects", "stable_scanned_objects", "turbosquid_objects")
GET_ASSETS = ".venv-libero/bin/hf download lerobot/libero-assets --repo-type dataset --local-dir ~/.cache/libero/assets"
INSTALL = f"""LIBERO is not installed. It needs an older MuJoCo than our simulator, so give it a venv. In the checkout:
  python3 -m venv .venv-libero
  .venv-libero/bin/pip install -r requirements/libero.txt
  .venv-libero/bin/pip install --no-deps -e .
  {GET_ASSETS}
Then use .venv-libero/bin/adp."""
RENDERERS = "It renders with EGL. Without a GPU, install libosmesa6 and set MUJOCO_GL=osmesa. OpenCV needs libgl1."

Observation = dict[str, Array]


class TaskEnvironment:
    """LIBERO's simulator, set up for one task."""

    def __init__(self, env: Any, initial_states: Array) -> None:
        self._env = env
        self._initial_states = initial_states
        self._resets = 0
        env.seed(ENVIRONMENT_SEED)

    def start(self, trial: int) -> None:
        """Trials go in rising order. Each reset draws the fixtures' places, which no initial state holds, so the
        resets of skipped trials are made too."""
        while self._resets <= trial:
            # Not the wrapper's own reset, which retries for ever on any exception, Ctrl-C included.
            with suppress(import_module("robosuite.utils.errors").RandomizationError):
                self._env.env.reset()
                self._resets += 1
        self._env.set_init_state(self._initial_states[trial])

    def step(self, action: list[float], render: bool) -> tuple[Observation, bool]:
        """The observation, and whether the task is done. Its images are black unless `render`."""
        if render:
            observation, _, done, _ = self._env.step(action)
        else:  # drawing takes most of a step, and switching a camera off would shift the moment that it samples
            black = np.zeros((RENDER_SIDE, RENDER_SIDE, 3), np.uint8)
            with patch.object(self._env.sim, "render", lambda **_: black):
                observation, _, done, _ = self._env.step(action)
        return observation, bool(done)


class Suite:
    def __init__(self, name: str, mujoco_version: str) -> None:
        self.mujoco_version = mujoco_version
        self._envs = import_module("libero.libero.envs")
        self._benchmark = import_module("libero.libero.benchmark").get_benchmark(name)()
        self.instructions = [self._benchmark.get_task(task).language for task in range(self._benchmark.n_tasks)]

    @contextmanager
    def environment(self, task: int) -> Iterator[TaskEnvironment]:
        random.seed(GLOBAL_SEED)
        np.random.seed(GLOBAL_SEED)
        with _explained(f"build task {task}", f"If a mesh or texture is missing, run:\n  {GET_ASSETS}\n{RENDERERS}"):
            env = self._envs.OffScreenRenderEnv(
                bddl_file_name=self._benchmark.get_task_bddl_file_path(task),
                camera_heights=RENDER_SIDE,
                camera_widths=RENDER_SIDE,
            )
        try:
            yield TaskEnvironment(env, self._benchmark.get_task_init_states(task))
        finally:
            env.close()


@contextmanager
def open_suite(name: str) -> Iterator[Suite]:
    package = find_spec("libero")
    if package is None:
        raise AdpError(INSTALL)
    mujoco = metadata.version("mujoco")
    version = tuple(int(number) for number in re.findall(r"\d+", mujoco)[:3])
    if version > NEWEST_MUJOCO:
        raise AdpError(
            f"MuJoCo {mujoco} draws LIBERO darker than its training data, which lowers success. "
            "In LIBERO's venv, run: pip install -r requirements/libero.txt"
        )
    package_folders = package.submodule_search_locations or ()
    has_own_assets = any(Path(folder, "libero", "assets").is_dir() for folder in package_folders)
    has_cached_assets = all((Path.home() / ".cache/libero/assets" / name).is_dir() for name in ASSET_FOLDERS)
    if not has_own_assets and not has_cached_assets:
        raise AdpError(f"LIBERO's meshes and textures are missing. Get them with:\n  {GET_ASSETS}")
    # It asks its question only if stdout is a terminal. A fresh config also ignores that of another LIBERO install.
    with (
        patch.dict(os.environ, LIBERO_CONFIG_PATH=_config_folder(), MPLCONFIGDIR=_config_folder()),
        redirect_stdout(io.StringIO()),
    ):
        with _explained("start", f"It must be the version in requirements/libero.txt. {RENDERERS}"):
            suite = Suite(name, mujoco)
        yield suite


@cache
def _config_folder() -> str:
    """One for the process, since LIBERO keeps the path from its import."""
    folder = mkdtemp(prefix="adp_libero_")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@contextmanager
def _explained(attempt: str, cure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a missing GL library alone shows as three different types
        raise AdpError(f"LIBERO could not {attempt} ({type(error).__name__}: {error}). {cure}") from error
