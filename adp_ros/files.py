"""Where files are, and how they are read and made to last. The launch file imports this without our venv."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from adp_ros.errors import AdpError

PACKAGE = Path(__file__).resolve().parent
BUNDLED_POLICY = PACKAGE / "policy" / "bundled"
# A checkout has config/ and urdf/ at its top; pip and colcon both put them in <prefix>/share/adp_ros.
SHARE = next(
    folder
    for parent in PACKAGE.parents
    for folder in (parent, parent / "share" / "adp_ros")
    if (folder / "urdf" / "jaco2.urdf").is_file()
)
CONFIG = SHARE / "config"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "adp_ros")
URDF = SHARE / "urdf" / "jaco2.urdf"


def user_path(text: str | Path) -> Path:
    """A path as a user typed it. A shell leaves `~` alone after `:=`, and a file always does."""
    try:
        path = Path(text).expanduser()
    except RuntimeError:
        raise AdpError(f"'{text}' starts with the home folder of a user who does not exist. Correct it.") from None
    if "\0" in str(path):
        raise AdpError(f"{str(text)!r} holds a zero byte, which no path can. Correct it.")
    return path


def checkpoint_folder(name: str | Path) -> Path | None:
    """None for a Hub name."""
    if (folder := user_path(name)).is_dir():
        return folder
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(name)):
        raise AdpError(f"There is no checkpoint folder at '{name}'. Give a folder, or a Hub name like 'owner/model'.")
    return None


def sync(*paths: Path) -> None:
    """Wait until these files and folders would survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_yaml(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    """Read a mapping. `as_text` leaves every value as typed, so that `gate: off` does not become False."""
    try:
        document = yaml.load(path.read_bytes(), yaml.BaseLoader if as_text else yaml.SafeLoader)
    except (OSError, yaml.YAMLError) as error:
        raise AdpError(f"Cannot read {path}: {error}") from error
    if not isinstance(document, dict):
        raise AdpError(f"{path} must hold `name: value` lines.")
    return document
