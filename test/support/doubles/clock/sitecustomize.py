"""On PYTHONPATH, this lets a test step a process's wall clock, by the seconds in the file that CLOCK_STEP names."""

import mmap
import os
import struct
import time

with open(os.environ["CLOCK_STEP"], "r+b") as file:
    step, true_time = mmap.mmap(file.fileno(), 0), time.time
time.time = lambda: true_time() + struct.unpack("d", step)[0]
