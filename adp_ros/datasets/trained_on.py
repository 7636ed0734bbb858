"""What a checkpoint was trained on: its tasks, its episodes, and the view that its camera had.

They are kept in a folder of their own, so they are no part of the checkpoint's fingerprint.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from adp_ros import jpeg
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError

FOLDER = "trained_on"
RECORD = "data.json"
REFERENCE_EPISODES = 25  # whose first frames make a reference view

Role = Literal["trained", "held_out", "unseen"]


class TrainedOn(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = Field(default=1, ge=1, le=1)
    tasks: list[str]  # the commonest first
    paraphrases: list[str] = []
    # From each episode's `Steps.identity` to the name that it had then.
    trained: dict[str, str] = {}
    held_out: dict[str, str] = {}

    @classmethod
    def read(cls, checkpoint: Path) -> "TrainedOn | None":
        """None if the checkpoint does not say."""
        path = checkpoint / FOLDER / RECORD
        if not path.is_file():
            return None
        try:
            return cls.model_validate_json(path.read_bytes().decode("utf-8-sig"))
        except (ValidationError, UnicodeError) as error:
            raise AdpError(
                f"{path} is damaged, or from a newer release. Copy the checkpoint again, or update adp_ros."
            ) from error

    def write(self, checkpoint: Path) -> None:
        (checkpoint / FOLDER).mkdir(exist_ok=True)
        (checkpoint / FOLDER / RECORD).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def role(self, identity: str) -> Role:
        if identity in self.trained:
            return "trained"
        return "held_out" if identity in self.held_out else "unseen"

    def knows(self, instruction: str) -> bool:
        """The model reads no letter case."""
        words = instruction.lower().split()
        return any(words == known.lower().split() for known in self.tasks + self.paraphrases)

    def after(self, earlier: "TrainedOn") -> "TrainedOn":
        """A policy that goes on from a checkpoint has also seen all that the checkpoint saw."""
        trained = earlier.trained | self.trained
        held_out = earlier.held_out | self.held_out
        return TrainedOn(
            tasks=list(dict.fromkeys(self.tasks + earlier.tasks)),
            paraphrases=list(dict.fromkeys(self.paraphrases + earlier.paraphrases)),
            trained=trained,
            held_out={identity: name for identity, name in held_out.items() if identity not in trained},
        )


def reference_path(checkpoint: Path, view: str) -> Path:
    """A JPEG, which a checkpoint from elsewhere lacks."""
    return checkpoint / FOLDER / f"{view}.jpg"


def median_view(frames: Iterable[bytes | Array]) -> Array:
    """What the first frames of several episodes have in common: the scene without the objects that move."""
    pictures = [jpeg.resize(jpeg.decode(frame) if isinstance(frame, bytes) else frame) for frame in frames]
    return np.median(pictures, axis=0).astype(np.uint8)
