from trainings import base, episodes, one_thread, unchecked

__all__ = ["base", "episodes", "one_thread", "unchecked"]
