"""What a checkpoint's numbers mean. The weights do not say, and a wrong guess still moves the arm."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    ValidationError,
    model_validator,
)
from scipy.spatial.transform import Rotation

from adp_ros.control.chunks import CHUNK_STEPS
from adp_ros.control.data_layout import AnyCase, DataLayout
from adp_ros.control.limits import plausible_gripper
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError, unknown
from adp_ros.files import CONFIG, read_yaml, user_path

FILE = "action_space.yaml"
# These fields tune inference or the reading of a data set, and say nothing about a policy's numbers.
TUNING = {"center_crop", "keep", "view_weights", "instruction", "stats_keys", "data"}
# These fields say how a model was trained, which no tensor shows. They say nothing about the data either.
RECIPE = {"chunk_steps", "normalisation"}
RETIRED = {"anchored_keep"}  # stored files may have these, and they mean nothing now
Normalisation = Literal["quantiles", "min_max"]
DEFAULT_KEEP = 0.5
SIMULATED_ARM = "jaco2"


def arm_name(setting: str) -> str:
    """The arm that a value of `arm:=` stands for, as an action space names it. A lab's goes by its class."""
    name = setting.rpartition(":")[2].lower()
    return SIMULATED_ARM if name == "sim" else name


class ActionSpace(BaseModel):
    """docs/checkpoints.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: int = Field(ge=1, le=1)
    made_for: Annotated[Literal["real", "sim", "libero"], AnyCase]
    arm: Annotated[str, AfterValidator(arm_name)] | None = None  # None if it is unknown
    rate_hz: float = Field(ge=1, le=50)
    views: tuple[Annotated[Literal["scene", "wrist"], AnyCase], ...]
    frame: Annotated[Literal["base", "tool"], AnyCase]
    linear_m_s_per_unit: PositiveFloat
    angular_rad_s_per_unit: PositiveFloat
    gripper_closed: float
    gripper_open: float
    proprio: Annotated[Literal["none", "jaco2", "libero"], AnyCase]
    chunk_steps: int = Field(default=CHUNK_STEPS, ge=1)
    normalisation: Annotated[Normalisation, AnyCase] = "quantiles"
    center_crop: bool = True
    keep: float = Field(default=DEFAULT_KEEP, gt=0, le=1)
    view_weights: tuple[PositiveFloat, ...] | None = None
    instruction: str = ""
    stats_keys: str = ""
    data: DataLayout = Field(default=DataLayout(), exclude=True)  # never stored, since steps are always twists

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, document: dict[str, Any]) -> dict[str, Any]:
        """As in a params file, a blank value is not set."""
        stated = {}
        for name, value in document.items():
            if isinstance(value, str):
                value = value.replace("\xa0", " ").strip()  # a pasted no-break space is another token to a model
            if name not in RETIRED and value not in (None, ""):
                stated[name] = value
        if str(stated.get("made_for")).lower() == "sim":
            stated.setdefault("arm", SIMULATED_ARM)
        return stated

    @model_validator(mode="after")
    def _consistent(self) -> "ActionSpace":
        if self.views not in (("scene",), ("scene", "wrist")):
            raise ValueError("views must be [scene] or [scene, wrist]")
        if self.view_weights and len(self.view_weights) != len(self.views):
            raise ValueError("view_weights needs one number per view")
        if self.data.cameras and len(self.data.cameras) != len(self.views):
            raise ValueError("cameras needs one name per view")
        if self.gripper_open == self.gripper_closed:
            raise ValueError("gripper_open and gripper_closed must differ")
        return self

    @classmethod
    def read(cls, path: Path) -> "ActionSpace":
        document = read_yaml(path)
        for name in document:
            if name not in cls.model_fields and name not in RETIRED:
                raise unknown(f"field in {path}:", name, cls.model_fields)
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            faults = "; ".join(_describe_fault(fault["loc"], fault["msg"]) for fault in error.errors())
            raise AdpError(f"Correct the action space in {path}: {faults}.") from error

    @classmethod
    def named(cls, choice: str | Path) -> "ActionSpace":
        """A shipped one, or a YAML file."""
        shipped = _shipped()
        path = shipped.get(str(choice).lower(), user_path(choice))
        if not path.is_file():
            raise unknown("action_space", choice, [*shipped, "the path of a YAML file"])
        return cls.read(path)

    @classmethod
    def find(cls, choice: str | Path | None, checkpoint: Path, stats_key: str) -> "ActionSpace | None":
        """The user's choice, else the checkpoint's own, else the shipped one that claims its data set."""
        if choice:
            space = cls.named(choice)
            if "data" in space.model_fields_set:  # Its gripper's ends are the data's, and may be a policy's reversed.
                raise AdpError(
                    f"{choice} has a `data:` section, so it describes a data set and no policy. "
                    f"Leave out action_space: a checkpoint that was trained on that data has its own {FILE}."
                )
            return space
        if (checkpoint / FILE).is_file():
            return cls.read(checkpoint / FILE)
        for path in _shipped().values():
            space = cls.read(path)
            if space.stats_keys and fnmatchcase(stats_key.lower(), space.stats_keys):
                return space
        return None

    def with_arm(self, arm: str | None) -> "ActionSpace":
        """Fills in an unknown arm, and never replaces a known one."""
        return self.model_copy(update={"arm": self.arm or arm})

    def without_layout(self) -> "ActionSpace":
        return self.model_copy(update={"data": DataLayout()})

    def to_base_twists(self, actions: Array, tool_pose: Array) -> Array:
        """The model's actions as rows of m/s and rad/s in the base frame, then the gripper (0 closed, 1 open)."""
        linear = actions[:, :3] * self.linear_m_s_per_unit
        angular = actions[:, 3:6] * self.angular_rad_s_per_unit
        if self.frame == "tool":
            rotation = Rotation.from_rotvec(tool_pose[3:])
            for step in range(len(actions)):  # Each step is in the frame that the steps before it lead to.
                linear[step], angular[step] = rotation.apply([linear[step], angular[step]])
                rotation = Rotation.from_rotvec(angular[step] / self.rate_hz) * rotation
        gripper = (actions[:, 6] - self.gripper_closed) / (self.gripper_open - self.gripper_closed)
        # Overshoot is rounded off. A value in other units must reach the driver as it is, which stops for it.
        gripper = np.where(plausible_gripper(gripper), gripper.clip(0, 1), gripper)
        return np.column_stack([linear, angular, gripper])


def _shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted((CONFIG / "action_spaces").glob("*.yaml"))}


def _describe_fault(place: tuple[int | str, ...], message: str) -> str:
    parts = [str(part) for part in place]
    return ": ".join([*parts, message])
