"""Open a checkpoint in the public OpenVLA-OFT layout, and refuse by name what we cannot run."""

import hashlib
import json
import os
import pickle
from collections.abc import Callable, Sequence
from fnmatch import filter as matching
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from adp_ros.errors import AdpError
from adp_ros.files import checkpoint_folder
from adp_ros.policy.shape import ACTION_VALUES

if TYPE_CHECKING:
    from adp_ros.hub import HubListing

# These two are files of their own. Their names prefix their tensors' names here.
HEAD = "action_head"
PROPRIO = "proprio_projector"
# No Python files, which we never run, and no LoRA adapter, which the shards already contain.
HUB_FILES = ["*.json", "model*.safetensors", "*_checkpoint.pt", "action_space.yaml"]
# The tasks and the scene of its training. They are downloaded too, but are no part of the fingerprint.
TRAINED_ON_FILES = ["trained_on/*"]
# What a fine-tuned checkpoint inherits, so that the official code can load it too.
BASE_FILES = ["*.json", "*_prismatic.py", "tokenizer.model"]
INDEX = "model.safetensors.index.json"
STATISTICS = "dataset_statistics.json"
UNFINISHED = "unfinished"  # what `adp train` needs to resume; gone once the run has ended
END_BYTES = 1 << 20  # read from each end of a file, for its fingerprint
REFETCH = "Copy or download the checkpoint again."
DIFFUSION = "has a diffusion head, which is not supported. Use OFT's L1 regression head."


def locate(name: str | Path, base_files: Sequence[str] = ()) -> Path:
    """The folder for a path or a Hugging Face Hub name. With `base_files` it is a base to train, and needs no head."""
    folder = checkpoint_folder(name)
    if folder:
        return folder
    from adp_ros import hub  # slow to import, and a folder does not need it

    check = partial(_check_hub_listing, str(name), needs_head=not base_files)
    return hub.download(str(name), [*HUB_FILES, *TRAINED_ON_FILES, *base_files], check=check)


def _check_hub_listing(name: str, listing: "HubListing", needs_head: bool) -> None:
    """Refuse what the small files show that we cannot run, before 15 GB are fetched."""
    top_names = {file.partition("/")[0] for file in listing.files}
    _check_file_names(name, sorted(top_names), needs_head)
    if not needs_head:
        return
    if STATISTICS not in top_names:
        raise AdpError(f"{name} has no {STATISTICS}, so its actions have no scale. Ask its owner for that file.")
    content = listing.fetch(STATISTICS).read_bytes()
    try:
        sizes = {len(entry["action"]["q01"]) for entry in json.loads(content).values()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return  # Other statistics may do, and loading names what is wrong with these.
    if sizes and ACTION_VALUES not in sizes:
        raise AdpError(f"{name} predicts {max(sizes)} values a step; we drive one arm, with {ACTION_VALUES}.")


def _check_file_names(place: str | Path, names: Sequence[str], needs_head: bool) -> None:
    """`names` are those at the top of a folder, here or on the Hub."""
    has_weights = bool(matching(names, "model*"))
    has_adapter = "lora_adapter" in names
    if UNFINISHED in names and "config.json" not in names:
        raise AdpError(
            f"The training in {place} has not finished. The same `adp train` command resumes it, "
            "and each step_* folder in there is a checkpoint."
        )
    if not has_weights and not has_adapter and "config.json" not in names:
        raise AdpError(
            f"{place} is no checkpoint: it has neither config.json nor weights. "
            "Give the folder that holds them. From a data set, `adp train` makes one."
        )
    if _part_files(names, "vision_backbone"):
        raise AdpError(f"{place} was trained with FiLM, which is not supported. Train with use_film off.")
    if _part_files(names, "noisy_action_projector"):
        raise AdpError(f"{place} {DIFFUSION}")
    if has_adapter and not has_weights:
        raise AdpError(
            f"{place} holds a LoRA adapter but no merged weights. "
            "Merge it first, with OFT's merge_lora_weights_and_save.py."
        )
    if needs_head and not _part_files(names, HEAD):
        raise AdpError(
            f"{place} has no {HEAD}--*_checkpoint.pt. Either that file is missing, or the model predicts "
            "discrete action tokens, which is not supported. Use a checkpoint with OFT's L1 regression head."
        )
    parts = _part_files(names, HEAD) + _part_files(names, PROPRIO)
    steps = {name.partition("--")[2] for name in parts}
    if len(steps) > 1:
        raise AdpError(
            f"{place} mixes training steps: {', '.join(parts)}. Keep only the files that were saved with the shards."
        )


def _part_files(names: Sequence[str], part: str) -> list[str]:
    return matching(names, f"{part}--*_checkpoint.pt")


class Checkpoint:
    """A folder's documents and tensors. Shard tensors are read only when asked for."""

    def __init__(self, folder: Path, needs_head: bool = True) -> None:
        self.folder = folder
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.tensors: dict[str, Callable[[], Tensor]] = {}
        names = sorted(os.listdir(folder))
        _check_file_names(folder, names, needs_head)
        self._open_shards()
        for part in (HEAD, PROPRIO):
            for file in _part_files(names, part):
                self._open_part(part, folder / file)
        if any(".noise_predictor." in name for name in self.shapes):
            raise AdpError(f"{folder} {DIFFUSION}")

    def path(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise AdpError(f"{self.folder / name} is missing. {REFETCH}")
        return self.folder / name

    def document(self, name: str) -> dict[str, Any]:
        content = self.path(name).read_bytes()
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError) as error:
            raise self.damaged(name, error) from error

    def fingerprint(self) -> str:
        """Tells checkpoints apart without reading 15 GB: a hash of each file's size and its two ends."""
        digest = hashlib.sha256()
        for path in _matching_files(self.folder, HUB_FILES):
            if not path.is_file():
                continue
            with path.open("rb") as file:
                digest.update(file.read(END_BYTES))
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - END_BYTES, 0))
                digest.update(file.read() + str(size).encode())
        return digest.hexdigest()[:16]

    def damaged(self, name: str, error: Exception) -> AdpError:
        return AdpError(f"{self.folder / name} is truncated or damaged ({error!r}). {REFETCH}")

    def _open_shards(self) -> None:
        if (self.folder / "model.safetensors").is_file() and not (self.folder / INDEX).is_file():
            files = {"model.safetensors"}
        else:
            files = set(self.document(INDEX).get("weight_map", {}).values())
        for file in sorted(files):
            path = self.path(file)
            try:
                with safe_open(path, "pt") as shard:
                    shapes = {name: tuple(shard.get_slice(name).get_shape()) for name in shard.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise self.damaged(file, error) from error
            repeated = shapes.keys() & self.shapes.keys()
            if repeated:
                raise AdpError(f"{path} repeats {min(repeated)} from another shard. {REFETCH}")
            self.shapes |= shapes
            self.tensors |= {name: partial(_read_tensor, path, name) for name in shapes}

    def _open_part(self, part: str, file: Path) -> None:
        try:
            state = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError as error:
            raise AdpError(f"{file} holds more than tensors, and unpickling it is unsafe. {REFETCH}") from error
        except (RuntimeError, OSError, EOFError) as error:
            raise self.damaged(file.name, error) from error
        for key, tensor in state.items():
            name = f"{part}.{key.removeprefix('module.')}"
            self.shapes[name] = tuple(tensor.shape)
            self.tensors[name] = tensor.detach


def _matching_files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    paths: set[Path] = set()
    for pattern in patterns:
        paths.update(folder.glob(pattern))
    return sorted(paths)


def _read_tensor(path: Path, name: str) -> Tensor:
    # A shard left open would keep every page that was read from it counted against our memory.
    with safe_open(path, "pt") as shard:
        tensor: Tensor = shard.get_tensor(name)
    return tensor
