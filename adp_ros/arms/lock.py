"""One program at a time for each real arm on this machine, whatever its user, ROS namespace or ROS domain."""

import errno
import socket

from adp_ros.arms.base import Hardware
from adp_ros.errors import AdpError

PREFIX = "adp_ros/arm/"


def lock_arm(hardware: Hardware) -> socket.socket:
    """The lock lasts until every process that has the returned socket has closed it or ended.

    It is a name in Linux's abstract socket namespace, so it has no file, owner or permissions, and cannot go stale.
    """
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        lock.bind(f"\0{PREFIX}{hardware.lock_name}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        raise AdpError(
            f"The {hardware.title} is in use by another graph or adp command on this machine. End that one first. "
            f"To find its process, run: sudo ss -xap | grep {PREFIX}"
        ) from None
    return lock
