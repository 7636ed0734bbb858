"""Constants and small helpers that many tests share."""

import json
from pathlib import Path

from adp_ros.policy.shape import Shape, TowerShape
from adp_ros.policy.text import Text
from adp_ros.training.tiny import expert_samples

ROOT = Path(__file__).resolve().parents[2]
TEXT = Text.of_words([wording for task in expert_samples.WORDINGS for wording in task])
MICRO = Shape(
    image_size=56,
    patch_size=14,
    towers=(
        TowerShape(32, 64, 2, 2, prefix_tokens=5, layer_scale=True, mean=(0.48, 0.45, 0.4), std=(0.23, 0.22, 0.24)),
        TowerShape(48, 72, 2, 3, prefix_tokens=0, layer_scale=False, mean=(0.5,) * 3, std=(0.5,) * 3),
    ),
    projector_width=80,
    width=64,
    mlp_width=112,
    layers=3,
    heads=4,
    vocabulary=TEXT.tokenizer.get_vocab_size(),
    head_width=64,
    head_blocks=2,
    proprio_values=8,
    norm_eps=1e-6,
    rope_theta=10000.0,
)
STATS = {
    "action": {"q01": [-0.1] * 6 + [0], "q99": [0.05] * 6 + [1], "mask": [True] * 6 + [False]},
    "proprio": {"q01": [-1.0] * 8, "q99": [3.0] * 8},
}


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
