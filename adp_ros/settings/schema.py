"""The one definition of each setting. Launch arguments, ROS parameters, `--help` and the settings page come from it."""

from dataclasses import dataclass, field, fields, replace
from enum import Enum
from pathlib import Path
from typing import Any, TypeAlias

from adp_ros.plugins import ARMS, GATES, PRUNING_METHODS, TASKS
from adp_ros.settings import kinds

Numbers: TypeAlias = tuple[float, ...]
CAMERAS = ("scene", "wrist")
REUSE_KEEP = 0.25
ARM_CONTROLLERS = ("twist", "servo", "pose", "ros2_kortex")  # config/arms has a profile for each
FINGER_CLEARANCE_M = 0.04  # closed fingertips reach 36 mm beyond the tool's origin


class Group(Enum):
    RUN = "The run"
    ARM = "The arm"
    CAMERA = "Cameras"
    MODEL = "The model"
    PRUNING = "Pruning"
    MOTION = "Motion and stops"
    TELEOP = "Teleop"
    SIMULATOR = "The simulator"
    NETWORK = "ROS and the network"


@dataclass(frozen=True)
class Spec:
    default: object
    kind: kinds.AnyText
    group: Group
    about: str
    unset: str  # what holds while a setting with no default is not set

    @property
    def default_text(self) -> str:
        if self.default is None:
            return self.unset
        return f"`{str(self.default).lower()}`"

    @property
    def description(self) -> str:
        default = self.default_text and f"Default: {self.default_text}."
        return " ".join(filter(None, [self.about, self.kind.allowed(), default]))


def setting(default: object, kind: kinds.AnyText, group: Group, about: str, unset: str = "") -> Any:
    return field(default=default, metadata={"spec": Spec(default, kind, group, about, unset)})


@dataclass(frozen=True)
class Settings:
    """Make one with `resolve`, which checks it. None means that a setting is not set."""

    instruction: str | None = setting(
        None,
        kinds.Instruction(),
        Group.RUN,
        "The task, in up to 500 characters. The `instruction` topic changes it during a run.",
        unset="the one that the action space names",
    )
    duration: float | None = setting(
        None,
        kinds.Number(0.001, 1e9),
        Group.RUN,
        "How many seconds to run once all nodes are ready. The simulator repeats episodes until then.",
        unset="one episode in the simulator, and until Ctrl-C on a real arm",
    )
    settle_s: float = setting(
        2.0,
        kinds.Number(0.5, 1e9),
        Group.RUN,
        "How long the policy must leave the tool and the fingers still before the arm is held as `settled`.",
    )
    dry_run: bool = setting(
        False, kinds.Flag(), Group.RUN, "Run everything and show the commands, but never take control of the arm."
    )
    record: str | None = setting(None, kinds.AnyText(), Group.RUN, "A new folder to record a bag in.")
    record_frames: bool = setting(
        True, kinds.Flag(), Group.RUN, "Whether the bag holds the frames that the model saw, which `adp replay` needs."
    )
    params_file: str | None = setting(
        None, kinds.AnyText(), Group.RUN, "A YAML file of these settings. Arguments override it."
    )
    console: str = setting(
        "127.0.0.1",
        kinds.Listen(),
        Group.RUN,
        "Where the operator's page listens, as HOST, PORT or HOST:PORT, or `off`. Any host but loopback needs "
        "ADP_TOKEN.",
    )

    arm: str = setting(
        "sim",
        kinds.Part(ARMS),
        Group.ARM,
        "Which arm to drive. `sim` is a simulated Jaco2, `jaco2` a real one on USB, `kortex` a Gen3, and `ros` any "
        "arm with a Cartesian controller in ROS 2.",
    )
    arm_profile: str = setting(
        "twist", kinds.NameOrFile(*ARM_CONTROLLERS), Group.ARM, "With `arm:=ros`, how to reach the arm's controller."
    )
    command_topic: str | None = setting(
        None, kinds.Topic(), Group.ARM, "With `arm:=ros`, where commands go.", unset="the profile's"
    )
    pose_topic: str | None = setting(
        None, kinds.Topic(), Group.ARM, "With `arm:=ros`, the tool's PoseStamped.", unset="the profile's, or TF"
    )
    sdk: str | None = setting(
        None,
        kinds.AnyText(),
        Group.ARM,
        "The folder of Kinova's SDK for the Jaco2.",
        unset="the usual places and LD_LIBRARY_PATH",
    )
    address: str | None = setting(
        None,
        kinds.AnyText(),
        Group.ARM,
        "A Gen3's network address. Its password comes from the environment variable KORTEX_PASSWORD.",
    )
    workspace: Numbers | None = setting(
        None,
        kinds.Box(),
        Group.ARM,
        "The box that the tool stays in, as x_min,x_max,y_min,y_max,z_min,z_max in metres in the base frame. A real"
        " arm needs one.",
        unset="the simulator's",
    )
    table_z_m: float = setting(
        0.0,
        kinds.Number(-2.0, 2.0),
        Group.ARM,
        "The table's height in the base frame. The tool stays 4 cm above it, which clears the fingertips.",
    )
    start_pose: Numbers | None = setting(
        None,
        kinds.Pose(),
        Group.ARM,
        "Where `home` goes, as x,y,z in metres and a rotation vector in radians. It must lie 1 cm inside the "
        "workspace.",
        unset="the simulator's",
    )
    gripper_open_rad: float = setting(
        0.0,
        kinds.Number(0.0, 1.2),
        Group.ARM,
        "The fingers' angle when a real arm's gripper is open. 0 is wide open, and 1.4 would be closed. Match your "
        "training data.",
    )

    camera: str | None = setting(
        None,
        kinds.AnyText(),
        Group.CAMERA,
        "A device, video file or URL for the scene view.",
        unset="the simulator's camera",
    )
    camera_topic: str | None = setting(
        None, kinds.Topic(), Group.CAMERA, "An Image or CompressedImage topic for the scene view, in place of `camera`."
    )
    wrist_camera: str | None = setting(None, kinds.AnyText(), Group.CAMERA, "Like `camera`, for the wrist view.")
    wrist_camera_topic: str | None = setting(
        None, kinds.Topic(), Group.CAMERA, "Like `camera_topic`, for the wrist view."
    )
    camera_clock: str = setting(
        "shared",
        kinds.Choice("shared", "own"),
        Group.CAMERA,
        "Whose clock stamps a camera topic's frames. With `own`, its quickest frame counts as fresh, so a steady "
        "lag goes unseen.",
    )
    camera_pose: Numbers | None = setting(
        None,
        kinds.Pose(),
        Group.CAMERA,
        "The scene camera's optical frame in the base frame, as x,y,z and a rotation vector. It lets the console "
        "draw the chunk.",
        unset="the simulator's",
    )
    camera_intrinsics: Numbers | None = setting(
        None,
        kinds.Intrinsics(),
        Group.CAMERA,
        "The scene camera's fx,fy,cx,cy in pixels at 640x480. It goes with `camera_pose`.",
        unset="the simulator's",
    )

    checkpoint: str | None = setting(
        None, kinds.AnyText(), Group.MODEL, "An OpenVLA-OFT folder or Hub name.", unset="the bundled policy"
    )
    action_space: str | None = setting(
        None,
        kinds.AnyText(),
        Group.MODEL,
        "What the checkpoint's numbers mean: `jaco2`, `kortex`, `libero` or a YAML file.",
        unset="the checkpoint's own",
    )
    stats_key: str | None = setting(
        None, kinds.AnyText(), Group.MODEL, "Which data set's statistics to use, if the checkpoint has several."
    )
    compute: str = setting("auto", kinds.AnyText(), Group.MODEL, "The torch device. `auto` is CUDA if there is a GPU.")
    dtype: str = setting(
        "auto",
        kinds.Choice("auto", "float32", "bfloat16", "float8", "int8", "int4"),
        Group.MODEL,
        "The model's precision. `auto` is bfloat16 on CUDA and float32 on a CPU. The last three are lossy.",
    )
    calibration: str | None = setting(
        None, kinds.AnyText(), Group.MODEL, "For `dtype:=int4`, the file that `adp calibrate` made from your episodes."
    )
    compile: bool = setting(True, kinds.Flag(), Group.MODEL, "On CUDA, compile the model and replay it as CUDA graphs.")
    threads: int | None = setting(
        None,
        kinds.WholeNumber(1, 1024),
        Group.MODEL,
        "How many CPU threads the model uses.",
        unset="all cores but the two that the other nodes need",
    )
    extra_latency_s: float = setting(
        0.0,
        kinds.Number(0.0, 60.0),
        Group.MODEL,
        "A delay that is added to every inference, to rehearse a slower model.",
    )

    pruning: str = setting(
        "adp",
        kinds.Part(PRUNING_METHODS),
        Group.PRUNING,
        "Which visual tokens a pruned call computes. `adp` drops the others, and `reuse` remembers them.",
    )
    keep: float | None = setting(
        None,
        kinds.Number(0.001, 1.0),
        Group.PRUNING,
        "The share of visual tokens that a pruned call keeps.",
        unset=f"{REUSE_KEEP} for `reuse`, and otherwise the action space's, which is usually 0.5",
    )
    gate: str = setting("guarded", kinds.Part(GATES), Group.PRUNING, "When to prune.")
    gate_rule: str | None = setting(
        None, kinds.Choice("extrema", "mean", "ema"), Group.PRUNING, "Replaces the gate's motion rule."
    )
    gate_between: str | None = setting(
        None, kinds.Choice("prune", "hold"), Group.PRUNING, "Replaces what the extrema rule does between the extremes."
    )
    gate_distance: str | None = setting(
        None, kinds.Choice("net", "path"), Group.PRUNING, "Replaces how the gate measures a window's travel."
    )
    gate_source: str | None = setting(
        None, kinds.Choice("commanded", "measured"), Group.PRUNING, "Replaces which poses the gate's rule reads."
    )

    replan_steps: int = setting(
        1,
        kinds.WholeNumber(1, 8),
        Group.MOTION,
        "How many steps are played between two calls of the model. 8 is the paper's open loop.",
    )
    blend: str = setting(
        "mean",
        kinds.Choice("mean", "newest"),
        Group.MOTION,
        "How overlapping chunks combine. `mean` halves a chunk's weight for each newer one.",
    )
    max_speed_m_s: float = setting(
        0.2,
        kinds.Number(0.001, 1.0),
        Group.MOTION,
        "The tool's speed limit. `sim`, `jaco2` and `kortex` allow 0.2, and a real Jaco2 needs 0.03 or more.",
    )
    max_turn_rad_s: float = setting(
        1.0,
        kinds.Number(0.001, 3.2),
        Group.MOTION,
        "The tool's angular speed limit. Those three allow 1.07, and a real Jaco2 needs 0.2 or more.",
    )
    max_acceleration_m_s2: float = setting(
        0.6,
        kinds.Number(0.01, 5.0),
        Group.MOTION,
        "The tool's acceleration limit. Those three allow 0.64. A stop ignores it.",
    )
    max_turn_acceleration_rad_s2: float = setting(
        2.5, kinds.Number(0.01, 15.0), Group.MOTION, "The tool's angular acceleration limit. Those three allow 2.75."
    )
    heartbeat_timeout_s: float = setting(
        0.2,
        kinds.Number(0.1, 2.0),
        Group.MOTION,
        "How long the camera or inference node may be silent before the arm stops.",
    )
    camera_timeout_s: float = setting(
        0.25, kinds.Number(0.1, 2.0), Group.MOTION, "How long a camera may send nothing before the arm stops."
    )
    max_frame_age_s: float = setting(
        0.4,
        kinds.Number(0.05, 5.0),
        Group.MOTION,
        "A camera whose frames are all older than this when they come stops the arm.",
    )
    open_loop_age_s: float = setting(
        5.0,
        kinds.Number(0.1, 300.0),
        Group.MOTION,
        "With `replan_steps:=8`, the age of the oldest frame whose chunk may still play.",
    )

    device: str | None = setting(
        None,
        kinds.Choice("keyboard", "gamepad", "spacemouse", "joystick", "script"),
        Group.TELEOP,
        "What the operator steers with.",
        unset="the keyboard for teleop, and nothing beside a policy",
    )
    device_topic: str | None = setting(
        None, kinds.Topic(), Group.TELEOP, "The Joy topic of a gamepad or a SpaceMouse.", unset="/joy or /spacenav/joy"
    )
    operator_yaw_deg: float = setting(
        0.0,
        kinds.Number(-360.0, 360.0),
        Group.TELEOP,
        "Where the operator faces, anticlockwise from the base frame's +y, so that forward is away from them.",
    )
    dataset: str | None = setting(None, kinds.AnyText(), Group.TELEOP, "The folder that demonstrations are added to.")
    episodes: int | None = setting(
        None,
        kinds.WholeNumber(1, 1_000_000),
        Group.TELEOP,
        "End after this many more successful demonstrations are saved. For `adp eval`, how many episodes of each "
        "task to run.",
        unset="until Ctrl-C",
    )

    task: str | None = setting(
        None,
        kinds.Part(TASKS),
        Group.SIMULATOR,
        "The task that the simulator sets up and judges.",
        unset="the one that the instruction asks for. Other instructions are not scored",
    )
    seed: int = setting(
        0, kinds.WholeNumber(0, 2**31 - 1), Group.SIMULATOR, "Places the simulator's objects. Episode n uses seed + n."
    )
    keep_scene: bool = setting(
        False,
        kinds.Flag(),
        Group.SIMULATOR,
        "Wait for tasks from `adp do`, and leave the objects where each task left them. Only `reset` lays the table "
        "anew.",
    )
    distractors: bool | None = setting(
        None,
        kinds.Flag(),
        Group.SIMULATOR,
        "Whether the simulator's table holds every task's objects.",
        unset="only for the bundled policy, or with `keep_scene`",
    )
    camera_noise: float | None = setting(
        None,
        kinds.Number(0.0, 30.0),
        Group.SIMULATOR,
        "The simulated camera's noise, as a standard deviation in levels of 255. Each 3 also add 1 % of flicker.",
        unset="3 in `adp eval`, and 0 in a live run",
    )

    namespace: str = setting(
        "/adp", kinds.Namespace(), Group.NETWORK, "The ROS namespace of all nodes, topics and services."
    )
    role: str = setting(
        "all",
        kinds.Choice("all", "robot", "policy", "teleop"),
        Group.NETWORK,
        "Which nodes run here. `robot` and `policy` split them over two machines, and `teleop` has no policy.",
    )
    peer: str | None = setting(
        None,
        kinds.IPv4(),
        Group.NETWORK,
        "With `role:=robot` or `role:=policy`, the other machine's IPv4 address.",
        unset="only this machine is searched",
    )
    discovery: str = setting(
        "localhost",
        kinds.Choice("localhost", "environment"),
        Group.NETWORK,
        "`localhost` closes the graph to other machines. `environment` leaves DDS as your shell sets it.",
    )

    stated: frozenset[str] = frozenset()  # the names that the user gave, whatever their values
    remap_rules: tuple[str, ...] = ()  # the driver's, such as /tf:=tf, which a ROS arm follows too

    @property
    def arm_label(self) -> str:
        """What episodes and action spaces call this arm. A ROS arm goes by its profile's file, as in ros/ur5e."""
        if self.arm == "ros" and self.arm_profile not in ARM_CONTROLLERS:
            return f"ros/{Path(self.arm_profile).stem.lower()}"
        return self.arm

    @property
    def is_simulated(self) -> bool:
        return self.arm == "sim"

    @property
    def moves_real_arm(self) -> bool:
        return not self.is_simulated and not self.dry_run

    @property
    def has_model(self) -> bool:
        return self.role in ("all", "policy")

    @property
    def camera_sources(self) -> dict[str, str]:
        """By view, the devices, files and URLs that are set."""
        sources = {"scene": self.camera, "wrist": self.wrist_camera}
        return {view: source for view, source in sources.items() if source}

    @property
    def camera_topics(self) -> dict[str, str]:
        """By view, the camera topics that are set."""
        topics = {"scene": self.camera_topic, "wrist": self.wrist_camera_topic}
        return {view: topic for view, topic in topics.items() if topic}

    @property
    def camera_views(self) -> list[str]:
        """Those that a device, file, URL or topic is set for."""
        return [view for view in CAMERAS if view in self.camera_sources or view in self.camera_topics]

    @property
    def console_address(self) -> kinds.ListenAddress | None:
        return kinds.listen_address(self.console)

    @property
    def workspace_corners_m(self) -> tuple[Numbers, Numbers]:
        """The lowest and the highest corner of where the tool may go, which is never into the table."""
        assert self.workspace is not None
        x_min, x_max, y_min, y_max, z_min, z_max = self.workspace
        floor_m = max(z_min, self.table_z_m + FINGER_CLEARANCE_M)
        return (x_min, y_min, floor_m), (x_max, y_max, z_max)

    def values(self) -> dict[str, Any]:
        """Each setting by its name, in JSON's own types."""
        values = {name: getattr(self, name) for name in SPECS}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def without_passwords(self) -> "Settings":
        """As a log, a bag or another machine may see them."""
        camera = self.camera and without_password(self.camera)
        wrist_camera = self.wrist_camera and without_password(self.wrist_camera)
        return replace(self, camera=camera, wrist_camera=wrist_camera)


SPECS: dict[str, Spec] = {entry.name: entry.metadata["spec"] for entry in fields(Settings) if entry.metadata}
GATE_OPTIONS = tuple(name for name in SPECS if name.startswith("gate_"))
OF_WEIGHTS = ("checkpoint", "stats_key", "action_space", "dtype", "calibration")  # what the model is, on any machine
OF_LOADING = (*OF_WEIGHTS, "compute", "compile", "threads")  # and how this machine runs it


def without_password(source: str) -> str:
    """Cameras take their password before the host, or as a value in the URL's path or query."""
    scheme, separator, rest = source.partition("://")
    before_values = rest.partition("=")[0]
    shown = before_values[rest.rfind("@") + 1 :]
    if "@" in rest:
        shown = f"***@{shown}"
    if "=" in rest:
        shown = f"{shown}=***"
    return scheme + separator + shown
