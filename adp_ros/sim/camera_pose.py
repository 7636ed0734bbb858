"""Where the simulator's scene camera stands, in the base frame. This needs no MuJoCo."""

POSITION_M = (0, -1.14, 0.6)
RIGHT = (1, 0, 0)
UP = (0, 0.65, 0.76)
FOVY_DEG = 34
