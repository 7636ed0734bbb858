"""From the setting `arm` to a connected arm."""

from adp_ros.arms.base import Arm
from adp_ros.arms.remote import RemoteArm
from adp_ros.plugins import ARMS
from adp_ros.settings import Settings


def open_arm(settings: Settings) -> Arm:
    """The simulator runs in this process, in step with its caller. Any other arm is locked, and runs in its own."""
    if settings.is_simulated:
        arm: Arm = ARMS.load(settings.arm)(settings)
        return arm
    return RemoteArm(settings)
