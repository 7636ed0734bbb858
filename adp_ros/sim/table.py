"""What lies on the simulator's table. This needs no MuJoCo."""

from adp_ros.settings import Settings


def has_distractors(settings: Settings) -> bool:
    """A policy that was taught on a few demonstrations gets the plain table on which they are recorded."""
    if settings.distractors is not None:
        return settings.distractors
    return not settings.checkpoint and settings.role != "teleop"
