"""What a checkpoint was trained on: its tasks and its episodes.

They are kept in a folder of their own, beside the reference view, so they are no part of the checkpoint's fingerprint.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from adp_ros.errors import AdpError

FOLDER = "trained_on"
RECORD = "data.json"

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
