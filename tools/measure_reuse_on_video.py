"""How far each pruning method moves a real pretrained model's last states, on real video.

measure_reuse_on_video.py FOOTAGE    a folder of episodes, each with episode.json, scene.mp4 and wrist.mp4

SmolVLM-256M stands in for OFT, whose weights we lack. Its Llama runs through our layers and our pruning methods, under
the causal mask that it was trained with. It is no robot policy, so this is a proxy.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import torch
from judge_precision import DEVICE, UNMASKED_ATTENTION, as_ours
from torch.nn import functional as F

from adp_ros.policy.llama import READ_OUT
from adp_ros.policy.model import Prompt, empty_model
from adp_ros.policy.precision import PRECISIONS
from adp_ros.policy.pruning import PruningCall, score_vector
from adp_ros.policy.pruning.adp import Adp, AdpInPlace
from adp_ros.policy.pruning.reuse import Reuse
from adp_ros.policy.self_check import relative_error
from adp_ros.policy.shape import ACTION_TOKENS
from adp_ros.policy.weights import fill

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
IMAGE_SIZE = 512
GRID = 8  # of its visual tokens
CLIPS = 4  # of each view
CLIP_FRAMES = 5  # one second, of which the first call is full
KEEPS = (0.5, 0.25)
# In place of OFT's 56 placeholders, which this model has never seen, the rows that are read out hold words.
ANSWER = (
    "Assistant: In this picture the gripper of the robot is above the table, and the object that it must pick up is "
    "to the side of it. To do the task, the arm should first move towards the object, then go down, then close its "
    "fingers, then lift the object, and at last carry it to the place where it belongs and let go of it there."
)


class PlainReuse(Reuse):
    """Ranks by change times attention alone, and leaves the stored values as they are."""

    def make_room(self, model, length):
        super().make_room(model, length)
        self.is_visual = None

    def select(self, call):
        return call.best(self._change(call.visual) * self.attention)


class RandomReuse(PlainReuse):
    def select(self, call):
        return call.best(torch.rand(len(call.visual), device=DEVICE))


class ReuseWithoutDrift(PlainReuse):
    select = Reuse.select


METHODS = {
    "`adp`": Adp,
    "`adp_in_place`": AdpInPlace,
    "Reuse of random tokens": RandomReuse,
    "Reuse by change times attention alone": PlainReuse,
    "The same, with our score": ReuseWithoutDrift,
    "`reuse`, which also follows the drift": Reuse,
}


def read_clips(footage, view, theirs):
    """For each episode, its instruction and the visual tokens of a second from its middle."""
    for folder in sorted(path.parent for path in footage.glob("*/episode.json"))[:CLIPS]:
        video = cv2.VideoCapture(str(folder / f"{view}.mp4"))
        video.set(cv2.CAP_PROP_POS_FRAMES, video.get(cv2.CAP_PROP_FRAME_COUNT) // 3)
        frames = [cv2.resize(video.read()[1][..., ::-1], (IMAGE_SIZE, IMAGE_SIZE)) for _ in range(CLIP_FRAMES)]
        pixels = torch.tensor(np.array(frames), device=DEVICE).permute(0, 3, 1, 2) / 127.5 - 1
        tokens = theirs.model.connector(theirs.model.vision_model(pixels).last_hidden_state)
        yield json.loads((folder / "episode.json").read_text())["instruction"], tokens


def make_prompt(model, tokenizer, instruction):
    question = tokenizer(f"<|im_start|>What should the robot do to {instruction}?<end_of_utterance>\n").input_ids
    answer = tokenizer(ANSWER).input_ids[: ACTION_TOKENS + 1]
    text = model.llama.embed_tokens[torch.tensor([question + answer], device=DEVICE)]
    return Prompt(text[:, :1], text[:, 1:], score_vector(model.llama.layers[0], text[:, : len(question)]))


def states(method, call, kept):
    """One call, under a causal mask. Reuse's keys are the whole sequence's, and the others' are only their rows'."""
    _, rows, _ = call.rows_in_place(kept)

    def causal_attention(q, k, v):
        positions = torch.arange(k.shape[2], device=DEVICE)
        own_positions = rows if isinstance(method, Reuse) else positions
        mask = own_positions[:, None] >= positions
        return UNMASKED_ATTENTION(q, k, v, mask if q.shape[2] == len(mask) else mask[READ_OUT])

    with mock.patch.object(F, "scaled_dot_product_attention", causal_attention):
        result = method.run_llm(call, kept)
    method.observe(call, kept)
    return result


def clip_errors(model, prompt, tokens):
    """Yields a row's name, a keep and an error, for each pruned call."""
    calls = [PruningCall(model, visual, prompt, None, (GRID**2,)) for visual in tokens]
    full = [states(Adp(), call, None) for call in calls]
    for keep in KEEPS:
        for name, method_class in METHODS.items():
            method = method_class()
            method.start(model, 1, 0)
            if isinstance(method, Reuse):
                method.make_room(model, 1 + GRID**2 + prompt.rest.shape[1])
                states(method, calls[0], None)
            for call, reference in zip(calls[1:], full[1:], strict=True):
                call = replace(call, quotas=(round(keep * GRID**2),))
                yield name, keep, relative_error(states(method, call, method.select(call).sort().values), reference)
                if method_class is Reuse:
                    yield "The change that `reuse` leaves", keep, float(method.change_left)
        for reference in full[1:]:
            yield "The last full answer", keep, relative_error(full[0], reference)


@torch.inference_mode()
def main(footage):
    from transformers import AutoModelForImageTextToText, AutoTokenizer

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMOLVLM)
    theirs = AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32).to(DEVICE)
    llama = theirs.model.text_model
    shape, read = as_ours(
        SimpleNamespace(
            config=llama.config, get_parameter=lambda name: llama.get_parameter(name.removeprefix("model."))
        )
    )
    shape = replace(shape, image_size=GRID * shape.patch_size)
    model = fill(empty_model(shape), read, DEVICE, PRECISIONS["float32"])
    errors = {}
    for view in ("scene", "wrist"):
        for instruction, tokens in read_clips(footage, view, theirs):
            for name, keep, error in clip_errors(model, make_prompt(model, tokenizer, instruction), tokens):
                errors.setdefault(name, {}).setdefault(f"{view}, {keep}", []).append(error)
    print("| Mean, by view and keep |", " | ".join(errors["`adp`"]), "|")
    for name, columns in errors.items():
        print(f"| {name} |", " | ".join(f"{np.mean(values):.3f}" for values in columns.values()), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
