"""Which recipe the options ask for."""

import difflib
from pathlib import Path

from adp_ros.errors import unknown
from adp_ros.files import checkpoint_folder
from adp_ros.training.options import TrainingOptions
from adp_ros.training.recipe import RecipeSetup
from adp_ros.training.tiny import AUXILIARY_FILE, TINY


def choose_recipe(options: TrainingOptions) -> RecipeSetup:
    # Only the chosen one is imported, since the bundled policy's needs MuJoCo.
    if not options.datasets:
        from adp_ros.training.tiny.bundled import BundledSetup

        return BundledSetup(options)

    base = options.base or ""
    if base.lower() == TINY:
        from adp_ros.training.tiny.from_recordings import FromRecordingsSetup

        return FromRecordingsSetup(options)

    may_be_a_checkpoint = "/" in base or Path(base).exists()
    if not may_be_a_checkpoint and difflib.get_close_matches(base.lower(), [TINY]):
        raise unknown("base", base, [TINY, "a folder", "a Hub name"])
    base_folder = checkpoint_folder(base) if base else None
    if base_folder and (base_folder / AUXILIARY_FILE).is_file():
        from adp_ros.training.tiny.continued import ContinuedSetup

        return ContinuedSetup(options, base_folder)
    from adp_ros.training.lora import LoraSetup

    return LoraSetup(options)
