"""Which visual tokens a pruned call keeps. To make a method of your own, derive it from `PruningMethod`."""

from adp_ros.policy.pruning.interface import PruningCall, PruningMethod
from adp_ros.policy.pruning.tokens import Quotas, nearly_same, score_vector, scores, select, view_quotas

__all__ = ["PruningCall", "PruningMethod", "Quotas", "nearly_same", "score_vector", "scores", "select", "view_quotas"]
