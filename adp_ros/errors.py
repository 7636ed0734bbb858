"""The one exception that users are meant to read."""

import difflib
from collections.abc import Iterable


class AdpError(ValueError):
    """Bad input or a missing part. The message names the cause and the cure."""


def unknown(what: str, name: object, valid: Iterable[str]) -> AdpError:
    """The error for a name outside a closed set, with the likeliest intended one."""
    names = list(valid)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return AdpError(f"Unknown {what} '{name}'.{hint} Choose from: {', '.join(names)}.")
