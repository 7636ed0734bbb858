"""The physics: a Jaco2 that follows tool twists, and objects that move only by contact."""

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from adp_ros.control.poses import ArmState, Array
from adp_ros.sim import props, scene

# The tool points down above the middle of the table, and the fingers open along x.
START_POSE = np.array([0.0, -0.44, 0.26, np.pi, 0.0, 0.0])
START_JOINTS_RAD = np.array([4.5751, 3.64455, 1.53076, 5.95121, 1.20724, -0.46926])
FINGERS_OPEN_RAD = 0.45
FINGERS_RELEASED_RAD = 0.8  # fingers that are more open than this hold nothing
FINGERS_CLOSED_RAD = 1.4
# A blocked joint's target stays this close to it, so it pushes with bounded force and never springs ahead.
MAX_LEAD_RAD = np.array([0.025] * 6 + [0.12] * 2)
DAMPING = 1e-4  # keeps joint speeds finite at a singularity
AWAY_M = 100.0  # where unused props hover: out of every view, and with no contact to compute
# A spot goes when the gripped sponge slides over its middle. A real sponge gives, so it reaches a little lower.
SPONGE_GIVE_M = 0.005
RUB_M_S = 0.01
WIPED_M = -0.01  # how far a wiped spot sinks
FINGERTIPS = {scene.PREFIX + name.replace("joint", "link") for name in scene.TIP_JOINTS}


class World:
    def __init__(self) -> None:
        self.model = scene.build_model()
        self.data = mujoco.MjData(self.model)
        joints = [self.model.joint(scene.PREFIX + name) for name in scene.REPORTED_JOINTS]
        self._qpos = np.array([joint.qposadr[0] for joint in joints])
        self._arm_dofs = np.array([joint.dofadr[0] for joint in joints[:6]])
        ranges_rad = np.array([joint.range if joint.limited[0] else (-np.inf, np.inf) for joint in joints])
        self._low_rad = ranges_rad[:, 0]
        self._high_rad = ranges_rad[:, 1]
        self._max_rad_s = np.array(scene.joint_speed_limits_rad_s()[:8])
        self._tool = self.data.body(scene.PREFIX + scene.TOOL)
        self._jacobian = np.zeros((6, self.model.nv))
        self._spots = np.array([self.model.body(name).id for name in props.SPOTS])
        self._spot_qpos = np.array([self.model.joint(name).qposadr[0] for name in props.SPOTS])
        self._sponge = self.data.body("sponge")
        self._sponge_m_s = self.data.joint("sponge").qvel[:2]  # a view, which follows the physics
        self.reset_arm()

    def reset_arm(self) -> None:
        mujoco.mj_resetData(self.model, self.data)
        angles_rad = [*START_JOINTS_RAD, FINGERS_OPEN_RAD, FINGERS_OPEN_RAD]
        self.data.qpos[self._qpos] = angles_rad
        self.data.ctrl[:8] = angles_rad
        self.clear_table()

    def clear_table(self) -> None:
        """Take every prop away, and make the stain whole."""
        self.data.qpos[self._spot_qpos] = 0
        for i, name in enumerate(props.REST_Z_M):
            joint = self.data.joint(name)
            joint.qpos = [AWAY_M + i, 0, 1, 1, 0, 0, 0]  # a position and a quaternion
            joint.qvel = 0
            body = self.model.body(name)
            lift_n = (self.model.body_gravcomp[body.id] - 1) * body.mass * self.model.opt.gravity
            self.data.xfrc_applied[body.id, :3] = lift_n
        mujoco.mj_forward(self.model, self.data)

    def place(self, name: str, position_m: Array, yaw_rad: float = 0.0) -> None:
        """Put an object down at rest. Nothing that the arm does calls this."""
        joint = self.data.joint(name)
        joint.qpos = [*position_m, np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)]
        joint.qvel = 0
        self.data.body(name).xfrc_applied = 0
        mujoco.mj_forward(self.model, self.data)

    def position_m(self, name: str) -> Array:
        return np.array(self.data.body(name).xpos)

    def speed_m_s(self, name: str) -> float:
        return float(np.linalg.norm(self.data.joint(name).qvel[:3]))

    def spots_m(self) -> Array:
        """The positions of the stain's spots that are left, from the lowest x."""
        is_left = self.data.qpos[self._spot_qpos] > WIPED_M / 2
        return np.array(self.data.xpos[self._spots[is_left]])

    def touching(self, name: str) -> set[str]:
        """The bodies in contact with this one."""
        body = self.model.body(name).id
        pairs = self.model.geom_bodyid[self.data.contact.geom]
        own_pairs = pairs[(pairs == body).any(axis=1)]
        return {self.model.body(other).name for other in own_pairs.flat if other != body}

    def arm_state(self) -> ArmState:
        rotation = Rotation.from_quat(self._tool.xquat, scalar_first=True)
        angles_rad = self.data.qpos[self._qpos]
        return ArmState(np.concatenate([self._tool.xpos, rotation.as_rotvec()]), angles_rad[:6], angles_rad[6:])

    def step(self, twist: Array, gripper_open: bool | None, dt_s: float) -> None:
        """Follow a base-frame tool twist for `dt_s`. With `gripper_open` None the fingers keep their grip."""
        mujoco.mj_jacBody(self.model, self.data, self._jacobian[:3], self._jacobian[3:], self._tool.id)
        jacobian = self._jacobian[:, self._arm_dofs]
        joints_rad_s = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + DAMPING * np.eye(6), twist)
        # One factor for all joints slows the tool without bending its path.
        joints_rad_s /= max(1.0, np.max(np.abs(joints_rad_s) / self._max_rad_s[:6]))

        target_rad = self.data.ctrl[:8].copy()
        target_rad[:6] += joints_rad_s * dt_s
        if gripper_open is not None:
            goal_rad = FINGERS_OPEN_RAD if gripper_open else FINGERS_CLOSED_RAD
            reach_rad = self._max_rad_s[6:] * dt_s
            target_rad[6:] += np.clip(goal_rad - target_rad[6:], -reach_rad, reach_rad)
        angles_rad = self.data.qpos[self._qpos]
        target_rad = target_rad.clip(angles_rad - MAX_LEAD_RAD, angles_rad + MAX_LEAD_RAD)
        self.data.ctrl[:8] = target_rad.clip(self._low_rad, self._high_rad)
        mujoco.mj_step(self.model, self.data, nstep=round(dt_s / self.model.opt.timestep))
        self._rub()

    def _rub(self) -> None:
        if self._sponge_m_s @ self._sponge_m_s < RUB_M_S**2:
            return
        tops_m = self.data.xpos[self._spots] + (0, 0, SPONGE_GIVE_M)
        in_sponge_m = (tops_m - self._sponge.xpos) @ self._sponge.xmat.reshape(3, 3)
        covered = (np.abs(in_sponge_m) < props.SPONGE_HALF_M).all(axis=1)
        if covered.any() and self.touching("sponge") >= FINGERTIPS:
            self.data.qpos[self._spot_qpos[covered]] = WIPED_M
