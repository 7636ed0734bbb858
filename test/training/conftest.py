from trainings import base, episodes, one_thread

__all__ = ["base", "episodes", "one_thread"]
