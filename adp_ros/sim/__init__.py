"""A Jaco2 at a table, in MuJoCo."""

import os

# MuJoCo reads this once, on import. Software rendering needs no display and draws the same pixels everywhere.
os.environ.setdefault("MUJOCO_GL", "osmesa")
# Mesa's thread pool costs more than it saves on a scene this small, and would compete with the control loop.
os.environ.setdefault("LP_NUM_THREADS", "0")
