"""What counts as an instruction, wherever it comes from."""

import hashlib
import re

from adp_ros.errors import AdpError

MAX_CHARACTERS = 500


def check_instruction(instruction: str) -> None:
    if not isinstance(instruction, str) or not instruction.strip():
        raise AdpError("The instruction is empty. Say what to do, for example 'put the cube on the plate'.")
    if re.search("[\0\ud800-\udfff]", instruction):
        raise AdpError("The instruction holds bytes that are not text. Give it in UTF-8.")
    if len(instruction) > MAX_CHARACTERS:
        raise AdpError(f"The instruction has {len(instruction)} characters; shorten it to {MAX_CHARACTERS}.")


def clean_instruction(text: str) -> str:
    """As a person typed or pasted it. A no-break space looks like a space, but is another token to a model."""
    instruction = text.replace("\xa0", " ").strip()
    check_instruction(instruction)
    return instruction


def instruction_digest(instruction: str) -> str:
    """Short enough for a heartbeat, by which the inference node says what it is planning for."""
    return hashlib.sha256(instruction.encode()).hexdigest()[:16]
