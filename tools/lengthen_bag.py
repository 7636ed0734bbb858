"""For a figure in docs/measurements.md: `python tools/lengthen_bag.py BAG NEW_BAG HOURS` repeats a recording."""

import itertools
import struct
import sys
from pathlib import Path

from adp_ros.bags.reader import Bag
from adp_ros.bags.writer import BagWriter

messages, writer = list(Bag(Path(sys.argv[1]))), BagWriter(Path(sys.argv[2]))
length_s = (messages[-1].time_ns - messages[0].time_ns) // 10**9 + 1
for shift_s, message in itertools.product(range(0, round(3600 * float(sys.argv[3])), length_s), messages):
    cdr = message.stored
    if not message.kind.endswith("/String"):  # all the others begin with a stamp
        cdr = cdr[:4] + struct.pack("<i", struct.unpack_from("<i", cdr, 4)[0] + shift_s) + cdr[8:]
    writer.write(message.topic, message.kind, message.time_ns + shift_s * 10**9, cdr)
writer.close()
