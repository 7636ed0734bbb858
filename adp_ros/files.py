"""Where files are, and how they are read and made to last. The launch file imports this without our venv."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from adp_ros.errors import AdpError

PACKAGE = Path(__file__).resolve().parent
BUNDLED_POLICY = PACKAGE / "policy" / "bundled"
BUNDLED_FINGERPRINTS = ("213687ee16082dea",)  # earlier ones, of the same weights


def _find_share() -> Path:
    """A checkout has config/ and urdf/ at its top. pip and colcon both put them in <prefix>/share/adp_ros."""
    for parent in PACKAGE.parents:
        for folder in (parent, parent / "share" / "adp_ros"):
            if (folder / "urdf" / "jaco2.urdf").is_file():
                return folder
    raise AdpError(f"The install of {PACKAGE} lacks its share/adp_ros folder. Install it again.")


SHARE = _find_share()
CONFIG = SHARE / "config"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "adp_ros")
URDF = SHARE / "urdf" / "jaco2.urdf"


def same_weights(stored_fingerprint: str, fingerprint: str, is_bundled: bool) -> bool:
    """A fingerprint covers the action space too, and the bundled policy's has been reworded since some were stored."""
    return stored_fingerprint == fingerprint or (is_bundled and stored_fingerprint in BUNDLED_FINGERPRINTS)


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


def write_whole(path: Path, content: bytes) -> None:
    """After a kill or a power cut, the file holds either what it held before, or all of `content`."""
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_bytes(content)
        sync(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    sync(path.parent)


class StrictLoader(yaml.SafeLoader):
    """PyYAML lets the second of two equal keys win without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name = str(key.value)
            line = key.start_mark.line + 1
            if name in lines:
                raise yaml.YAMLError(f"{name} stands on both line {lines[name]} and line {line}. Remove one.")
            lines[name] = line
        return super().construct_mapping(node, deep)


class TextLoader(StrictLoader):
    """Leaves every value but null as it was typed, so that `instruction: yes` and `camera: 010` stay as they are."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _kind in ("bool", "int", "float", "timestamp", "value"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def read_yaml(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    try:
        document = yaml.load(path.read_bytes(), TextLoader if as_text else StrictLoader)
    except (OSError, yaml.YAMLError) as error:
        raise AdpError(f"Cannot read {path}: {error}") from error
    if not isinstance(document, dict):
        raise AdpError(f"{path} must hold `name: value` lines.")
    return document
