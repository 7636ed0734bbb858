"""What the settings put on the simulator's table. Importing this needs no MuJoCo."""

from dataclasses import replace

from adp_ros.settings import Settings


def has_distractors(settings: Settings) -> bool:
    """A policy that was taught on a few demonstrations gets the plain table on which they are recorded."""
    if settings.distractors is not None:
        return settings.distractors
    return not settings.checkpoint and settings.role != "teleop"


def with_task_instruction(settings: Settings) -> Settings:
    """Naming a task states its instruction too, unless the user gave one.

    This loads the task's code. So give it a node's own settings, and never those from a bag or another machine.
    """
    runs_simulator = settings.is_simulated and settings.role != "policy"
    if not runs_simulator or not settings.task or settings.instruction:
        return settings
    from adp_ros.sim.tasks import make_task

    return replace(settings, instruction=make_task(settings.task).instruction, stated=settings.stated | {"instruction"})
