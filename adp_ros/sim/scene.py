"""Build the MuJoCo model: the URDF arm with servos, a table, the props and two cameras.

The world frame is the arm's base frame, and the table top is z = 0.
"""

from xml.etree import ElementTree

import mujoco

from adp_ros.control import description
from adp_ros.files import URDF
from adp_ros.sim import camera_pose, props

ROBOT = description.BASE_MODEL
REPORTED_JOINTS = description.joint_names(ROBOT)
ARM_JOINTS = REPORTED_JOINTS[:6]
TIP_JOINTS = [f"{ROBOT}_joint_finger_tip_{i}" for i in (1, 2)]
JOINTS = REPORTED_JOINTS + TIP_JOINTS  # also the order of the servos
TOOL = f"{ROBOT}_end_effector"
PREFIX = "arm/"  # before the URDF's names in the MuJoCo model

FRAME_S = 1 / 30  # of the cameras
COLLISION_GROUP = 3  # MuJoCo does not draw this group
# Stiffness, damping and rotor inertia, in SI units.
ARM_SERVO = (3000.0, 60.0, 0.3)
FINGER_SERVO = (8.0, 0.2, 0.005)

TABLE = f"""
<mujoco>
  <compiler angle="radian"/>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <visual>
    <quality shadowsize="0" offsamples="0" numslices="20" numstacks="4" numquads="1"/>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.35 0.35 0.35" specular="0 0 0"/>
  </visual>
  <worldbody>
    <light directional="true" dir="0.3 0.2 -1" diffuse="0.35 0.35 0.35" specular="0 0 0" castshadow="false"/>
    <geom name="table" type="plane" size="2 2 1" rgba="0.74 0.66 0.53 1"/>
    {props.BODIES}
  </worldbody>
  <!-- A wet sponge slides. With more friction, the table would pull it out of the fingers. -->
  <contact><pair geom1="table" geom2="sponge" friction="0.1 0.1"/></contact>
</mujoco>
"""


def joint_speed_limits_rad_s() -> list[float]:
    """Per entry of JOINTS. MuJoCo drops the URDF's speed limits, so the servos' targets must obey them."""
    urdf = ElementTree.parse(URDF)
    return [float(urdf.findall(f"joint[@name='{name}']/limit")[0].attrib["velocity"]) for name in JOINTS]


def build_model() -> mujoco.MjModel:
    return build_spec().compile()


def build_spec() -> mujoco.MjSpec:
    arm = mujoco.MjSpec.from_file(str(URDF))
    for body in arm.bodies[1:]:
        body.gravcomp = 1.0  # as the real controller does
    for geom in arm.geoms:
        if geom.contype:
            # The arm hits the table and the objects. The firmware keeps it from hitting itself.
            geom.conaffinity = 0
            geom.group = COLLISION_GROUP

    scene = mujoco.MjSpec.from_string(TABLE)
    scene.worldbody.add_camera(
        name="scene",
        pos=camera_pose.POSITION_M,
        xyaxes=[*camera_pose.RIGHT, *camera_pose.UP],
        fovy=camera_pose.FOVY_DEG,
    )
    scene.worldbody.add_frame().attach_body(arm.body(description.base_frame(ROBOT)), PREFIX, "")
    scene.body(f"{PREFIX}{ROBOT}_link_6").add_camera(
        name="wrist", pos=[0.08, 0, -0.1], xyaxes=[0, 1, 0, -1, 0, 0.5], fovy=70
    )
    for name in JOINTS:
        stiffness, damping, rotor_inertia = ARM_SERVO if name in ARM_JOINTS else FINGER_SERVO
        scene.joint(PREFIX + name).armature = rotor_inertia
        servo = scene.add_actuator(name=name, target=PREFIX + name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=stiffness, kv=damping)
    return scene
