"""The things on the table, of primitive shapes. Each has a colour of its own, which survives 112 pixels."""

import math

CUBE_SIDE_M = 0.04
PLATE_RADIUS_M = 0.07
PLATE_HEIGHT_M = 0.01
POT_RADIUS_M = 0.025
POT_HEIGHT_M = 0.038
CARROT_RADIUS_M = 0.018
PAN_RADIUS_M = 0.07
PAN_FLOOR_M = 0.008
PAN_RIM_M = 0.02
PAN_SIDES = 8
SPONGE_HALF_M = (0.022, 0.035, 0.02)
SPOTS_X_M = (-0.039, -0.013, 0.013, 0.039)  # a row longer than the sponge, so no one place covers it
SPOTS = [f"spot_{i}" for i in range(len(SPOTS_X_M))]

# The height of each body's origin when it stands on the table.
REST_Z_M = {
    "cube": CUBE_SIDE_M / 2,
    "plate": PLATE_HEIGHT_M / 2,
    "pot": POT_HEIGHT_M / 2,
    "carrot": CARROT_RADIUS_M,
    "pan": PAN_FLOOR_M / 2,
    "sponge": SPONGE_HALF_M[2],
    "stain": 0.001,
}

_DRAWN_ONLY = 'contype="0" conaffinity="0" mass="0"'
_PAN_COLOUR = 'rgba="0.1 0.8 0.8 1"'
_RIM_ANGLES_RAD = [2 * math.pi * side / PAN_SIDES for side in range(PAN_SIDES)]
_RIM = "".join(
    f"""<geom type="box" size="0.002 {PAN_RADIUS_M * math.tan(math.pi / PAN_SIDES)} {PAN_RIM_M / 2 - 0.001}"
              pos="{PAN_RADIUS_M * math.cos(angle)} {PAN_RADIUS_M * math.sin(angle)} {(PAN_RIM_M - PAN_FLOOR_M) / 2}"
              euler="0 0 {angle}" mass="0.01" rgba="0.05 0.55 0.6 1"/>"""
    for angle in _RIM_ANGLES_RAD
)
# A wiped spot sinks into the table, so the positions alone say how far the work has come.
_SPOTS = "".join(
    f"""<body name="{name}" pos="{x_m} 0 0" gravcomp="1">
          <joint name="{name}" type="slide" axis="0 0 1"/>
          <geom type="cylinder" size="0.019 0.001" contype="0" conaffinity="0" rgba="0.5 0.05 0.55 1"/>
        </body>"""
    for name, x_m in zip(SPOTS, SPOTS_X_M, strict=True)
)
BODIES = f"""
<body name="cube">
  <freejoint name="cube"/>
  <geom name="cube" type="box" size="{CUBE_SIDE_M / 2} {CUBE_SIDE_M / 2} {CUBE_SIDE_M / 2}" mass="0.05"
        friction="0.6" rgba="0.9 0.1 0.08 1"/>
</body>
<body name="plate">
  <freejoint name="plate"/>
  <geom name="plate" type="cylinder" size="{PLATE_RADIUS_M} {PLATE_HEIGHT_M / 2}" mass="0.3" rgba="0.12 0.35 0.9 1"/>
</body>
<body name="pot">
  <freejoint name="pot"/>
  <!-- A heavy base, and friction against turning, keep it upright between two flat fingers. -->
  <inertial pos="0 0 -0.013" mass="0.08" diaginertia="2.5e-5 2.5e-5 3e-5"/>
  <geom type="cylinder" size="{POT_RADIUS_M} {POT_HEIGHT_M / 2}" condim="6" friction="1 0.02 0.004"
        rgba="0.05 0.55 0.1 1"/>
  <geom type="box" size="0.008 {POT_RADIUS_M + 0.009} 0.002" pos="0 0 0.013" {_DRAWN_ONLY} rgba="0.03 0.35 0.06 1"/>
  <geom type="box" size="0.004 0.004 0.003" pos="0 0 0.022" {_DRAWN_ONLY} rgba="0.03 0.35 0.06 1"/>
</body>
<body name="carrot">
  <freejoint name="carrot"/>
  <geom type="capsule" size="{CARROT_RADIUS_M} 0.018" zaxis="0 1 0" mass="0.05" condim="6" friction="1 0.005 0.003"
        rgba="1 0.48 0 1"/>
  <geom type="box" size="0.005 0.008 0.005" pos="0 0.04 0" {_DRAWN_ONLY} rgba="0.5 0.8 0.2 1"/>
</body>
<body name="pan">
  <freejoint name="pan"/>
  <geom type="cylinder" size="{PAN_RADIUS_M} {PAN_FLOOR_M / 2}" mass="0.4" {_PAN_COLOUR}/>
  <geom type="box" size="0.008 0.02 0.002" pos="0 {PAN_RADIUS_M + 0.02} 0.012" {_DRAWN_ONLY} {_PAN_COLOUR}/>
  {_RIM}
</body>
<body name="sponge">
  <freejoint name="sponge"/>
  <geom name="sponge" type="box" size="{" ".join(map(str, SPONGE_HALF_M))}" mass="0.03" rgba="1 0.95 0.1 1"/>
</body>
<body name="stain" gravcomp="1">
  <freejoint name="stain"/>
  <inertial pos="0 0 0" mass="0.01" diaginertia="1e-5 1e-5 1e-5"/>
  {_SPOTS}
</body>
"""
