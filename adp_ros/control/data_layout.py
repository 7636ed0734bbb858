"""The `data` section of an action space: how someone else's data set holds its numbers and pictures."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveFloat, model_validator

AnyCase = BeforeValidator(lambda value: str(value).strip().lower())
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
ROTATION_VALUES = {"rotvec": 3, "euler": 3, "euler_change": 3, "xyzw": 4, "wxyz": 4}


class DataLayout(BaseModel):
    """docs/importing.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    actions: Annotated[Literal["twist", "step", "target", "measured"], AnyCase] = "twist"
    action_rotation: Annotated[Literal["rotvec", "euler", "euler_change", "xyzw", "wxyz"], AnyCase] = "rotvec"
    state_rotation: Annotated[Literal["rotvec", "euler", "xyzw", "wxyz"], AnyCase] | None = None
    metres_per_unit: PositiveFloat = 1.0
    radians_per_unit: PositiveFloat = 1.0
    fingers_open: float | None = None
    fingers_closed: float | None = None
    action_columns: Names = ()
    state_columns: Names = ()
    cameras: Names = ()

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        return {name: value for name, value in document.items() if value not in (None, "")}

    @model_validator(mode="after")
    def _consistent(self) -> "DataLayout":
        fingers = {self.fingers_open, self.fingers_closed}
        if fingers != {None} and (None in fingers or len(fingers) == 1):
            raise ValueError("fingers_open and fingers_closed go together, and must differ")
        if self.actions == "target" and self.action_rotation == "euler_change":
            raise ValueError("a target's action_rotation is no change, so write euler")
        if self.actions == "twist" and self.action_rotation in ("xyzw", "wxyz"):
            raise ValueError("a twist holds no quaternion, so write `actions: step` or `actions: target`")
        return self
