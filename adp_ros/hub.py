"""Download from the Hugging Face Hub. The cache comes first, so that a robot starts without a network."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from adp_ros.errors import CURES, AdpError, cure

ANSWER_S = 10.0
ANSWER_BESIDE_A_COPY_S = 2.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HubListing:
    files: list[str]
    fetch: Callable[[str], Path]  # downloads one of them


def download(
    name: str,
    patterns: Sequence[str],
    repo_type: str = "model",
    revision: str | None = None,
    check: Callable[[HubListing], None] | None = None,
) -> Path:
    """The folder with the files that match. `check` may refuse them by an AdpError, before the large ones come."""
    snapshot = partial(
        huggingface_hub.snapshot_download, name, repo_type=repo_type, revision=revision, allow_patterns=list(patterns)
    )
    try:
        copy = Path(str(snapshot(local_files_only=True)))
    except (OSError, ValueError):
        copy = None
    if copy and _has_listing(name, repo_type, revision):
        return copy

    try:
        timeout_s = ANSWER_BESIDE_A_COPY_S if copy else ANSWER_S
        info = huggingface_hub.HfApi().repo_info(name, repo_type=repo_type, revision=revision, timeout=timeout_s)
    except Exception as error:  # The library lets those of its HTTP client through, which share no base with its own.
        if copy:
            logger.warning(
                "The Hub could not confirm that the cached copy of '%s' is whole. It is used as it is.", name
            )
            return copy
        raise AdpError(f"'{name}' is not a folder, and the Hub did not deliver it. {_why(error)}") from error

    def fetch(file: str) -> Path:
        return Path(huggingface_hub.hf_hub_download(name, file, repo_type=repo_type, revision=info.sha))

    try:
        if check:
            siblings = getattr(info, "siblings", None) or []
            check(HubListing([sibling.rfilename for sibling in siblings], fetch))
        return Path(str(snapshot()))
    except AdpError:
        raise
    except Exception as error:
        raise AdpError(
            f"The download of '{name}' stopped. {_why(error)} "
            "The same command then goes on from the files that have arrived."
        ) from error


def _has_listing(name: str, repo_type: str, revision: str | None) -> bool:
    """Without a cached list of its files, the library takes half a download for a whole one."""
    try:
        huggingface_hub.get_cached_repo_tree(name, repo_type=repo_type, revision=revision)
    except hub_errors.CachedRepoTreeNotFoundError:
        return False
    return True


def _why(error: Exception) -> str:
    """The cause and the cure."""
    if isinstance(error, hub_errors.GatedRepoError):
        return "Its owner must grant access. Ask on its page, and run `hf auth login`."
    if isinstance(error, hub_errors.RepositoryNotFoundError | hub_errors.HFValidationError):
        return "Nothing public has that name. Check the spelling, or run `hf auth login` if it is private."
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return "It lacks the revision that is needed. Download it yourself, and give the folder."
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return "The cache has no whole copy, and HF_HUB_OFFLINE is set. Unset it."
    if isinstance(error, OSError) and error.errno in CURES:
        return f"The cache cannot be written ({error.strerror}). {cure(error)}, or set HF_HUB_CACHE to another folder."
    first_line = str(error).partition("\n")[0].rstrip(".")
    return f"The connection failed ({type(error).__name__}: {first_line}). Check the network."
