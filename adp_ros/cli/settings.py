"""Show each setting's value in force, and where it came from."""

import argparse
import json
from typing import Any

from adp_ros.cli.options import add_settings, given_settings
from adp_ros.display.tables import as_text
from adp_ros.files import BUNDLED_POLICY, checkpoint_folder
from adp_ros.settings import SPECS, Settings, resolve, stated
from adp_ros.settings.schema import REUSE_KEEP
from adp_ros.sim.table import has_distractors

DEFAULT = "default"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)


def run(options: argparse.Namespace) -> dict[str, Any]:
    given = given_settings(options)
    settings = resolve(given)
    values = settings.without_passwords().values()
    values["distractors"] = has_distractors(settings)
    sources = dict.fromkeys(SPECS, DEFAULT)
    sources |= {name: origin.source for name, origin in stated(given).items()}
    if settings.pruning == "reuse" and settings.keep is None:
        values["keep"] = REUSE_KEEP
        sources["keep"] = "pruning:=reuse"
    for name, value in _of_action_space(settings).items():
        if values[name] is None:
            values[name] = value
            sources[name] = "the action space"
    if settings.device == "joystick":
        sources["dry_run"] = "device:=joystick"
    return values | {"sources": sources}


def _of_action_space(settings: Settings) -> dict[str, object]:
    """The settings whose defaults a checkpoint brings. Nothing is downloaded to learn them."""
    from adp_ros.control.action_space import ActionSpace

    folder = checkpoint_folder(settings.checkpoint or BUNDLED_POLICY)
    if folder is None:
        return {}
    space = ActionSpace.find(settings.action_space, folder, settings.stats_key or "")
    if space is None:
        return {"keep": ActionSpace.model_fields["keep"].default}
    return {"keep": space.keep, "instruction": space.instruction or None}


def describe(result: dict[str, Any]) -> str:
    lines = []
    for name, source in result["sources"].items():
        value = "not set" if result[name] is None else json.dumps(result[name], ensure_ascii=False)
        lines.append([f"{name:<30}{value:<29} {source}"])
    return as_text(lines)
