"""The one exception that users are meant to read."""

import difflib
import errno
from collections.abc import Iterable

CURES = {
    errno.ENOSPC: "Free some space",
    errno.EDQUOT: "Free some of your disk quota",
    errno.EFBIG: "Raise the limit on a file's size",
    errno.EACCES: "Give your user permission",
    errno.EPERM: "Give your user permission",
    errno.EROFS: "Mount the disk for writing",
    errno.ENAMETOOLONG: "Use a shorter name",
}


class AdpError(ValueError):
    """Bad input or a missing part. The message names the cause and the cure."""


def unknown(what: str, name: object, valid: Iterable[str]) -> AdpError:
    """The error for a name outside a closed set, with the likeliest intended one."""
    names = list(valid)
    by_lower_case = {valid_name.lower(): valid_name for valid_name in names}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""
    return AdpError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(names)}.")


def cure(error: OSError) -> str:
    """What to do about a failed file operation, as the first half of a sentence."""
    return CURES.get(error.errno or 0, "Check the path and its disk")


def explain(error: AdpError | OSError) -> str:
    """For the last line of a process. Any path can be refused at any call, so not every call says so itself."""
    if isinstance(error, AdpError):
        return str(error)
    if error.filename is None:
        return f"The system refused an operation: {error}."
    return f"Cannot use '{error.filename}' ({error.strerror}). {cure(error)}, or choose another path."
