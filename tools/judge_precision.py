"""Judge the lossy dtypes on trained weights, since random ones lack the outliers that make rounding hard.

judge_precision.py llama                      SmolLM2-135M's real Llama weights, through our layers
judge_precision.py eval --dtype float8 ...    `adp eval`, with float8 allowed on a CPU, where torch emulates it
"""

import os
import sys
from dataclasses import replace
from pydoc_data.topics import topics
from types import SimpleNamespace
from unittest import mock

import torch
from common import MICRO
from float8 import allow_float8_on_cpu
from torch.nn import functional as F

from adp_ros.cli.main import main
from adp_ros.policy.calibration import fit_layers
from adp_ros.policy.llama import READ_OUT
from adp_ros.policy.model import empty_model
from adp_ros.policy.precision import PRECISIONS, choose_device, rounded_weights
from adp_ros.policy.self_check import relative_error
from adp_ros.policy.weights import fill, stored_names

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW_TOKENS = 128
CALIBRATION_WINDOWS = 64
TEST_WINDOWS = 32
DEVICE = choose_device("auto")
UNMASKED_ATTENTION = F.scaled_dot_product_attention


def causal_attention(q, k, v):
    """SmolLM2 was trained with a mask, which our layers lack. Our last layer has only the read-out rows' queries."""
    mask = torch.ones(k.shape[2], k.shape[2], dtype=torch.bool, device=k.device).tril()
    return UNMASKED_ATTENTION(q, k, v, mask if q.shape == k.shape else mask[READ_OUT])


def as_ours(theirs):
    """Our shape, and a reader of our parameters. Each shared head of keys and values is repeated for its queries."""
    config = theirs.config
    shape = replace(
        MICRO,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        vocabulary=config.vocab_size,
        norm_eps=config.rms_norm_eps,
        rope_theta=config.rope_parameters["rope_theta"],
    )
    shapes = empty_model(shape)

    def read_stored(name):
        weight = theirs.get_parameter(name.removeprefix("language_model."))
        if "k_proj" in name or "v_proj" in name:
            heads = weight.unflatten(0, (config.num_key_value_heads, -1))
            return heads.repeat_interleave(shape.heads // len(heads), dim=0).flatten(0, 1)
        return weight

    def read(name):
        if not name.startswith("llama."):  # the towers and the head never run
            return torch.zeros(shapes.get_parameter(name).shape)
        return torch.cat([read_stored(part) for part in stored_names(name)])

    return shape, read


def text_windows(tokenizer):
    """Of Python's own manual, which every install has. The two sets share no window."""
    text = "\n".join(sorted(set(topics.values())))
    ids = torch.tensor(tokenizer(text, verbose=False).input_ids)
    windows = ids.unfold(0, WINDOW_TOKENS, WINDOW_TOKENS)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    return windows[:CALIBRATION_WINDOWS].to(DEVICE), windows[-TEST_WINDOWS:].to(DEVICE)


def calibrated(shape, read, embeddings):
    names = rounded_weights(empty_model(shape), PRECISIONS["int4"])
    matrices = {}
    for layer in fit_layers(shape, read, names, list(embeddings.bfloat16().split(8)), DEVICE):
        matrices |= layer
    return SimpleNamespace(matrix=lambda name, device: matrices[name])


@torch.inference_mode()
def judge_llama():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    theirs = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).to(DEVICE)
    calibration_ids, test_ids = text_windows(AutoTokenizer.from_pretrained(SMOLLM))
    embed = theirs.model.embed_tokens
    next_ids = test_ids.roll(-1, dims=1)[:, READ_OUT].flatten()
    exact_states = theirs.model(test_ids).last_hidden_state[:, READ_OUT].flatten(0, 1)
    exact_choices = theirs.lm_head(exact_states).argmax(dim=-1)
    shape, read = as_ours(theirs)

    def report(name, precision, calibration=None):
        llama = fill(empty_model(shape), read, DEVICE, precision, calibration).to(DEVICE).llama
        states = llama(embed(test_ids).to(precision.dtype)).flatten(0, 1).float()
        logits = theirs.lm_head(states)
        perplexity = F.cross_entropy(logits, next_ids).exp()
        same = (logits.argmax(dim=-1) == exact_choices).float().mean()
        print(f"| {name} | {relative_error(states, exact_states):.2g} | {perplexity:.1f} | {same:.0%} |", flush=True)

    print("| Against transformers in float32 | Error of the last states | Perplexity | Same next token |")
    with mock.patch.object(F, "scaled_dot_product_attention", causal_attention):
        for name, precision in PRECISIONS.items():
            report(name, precision)
        report("int4, calibrated", PRECISIONS["int4"], calibrated(shape, read, embed(calibration_ids)))


if __name__ == "__main__":
    with allow_float8_on_cpu():
        if sys.argv[1:] == ["llama"]:
            judge_llama()
        else:
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # more cores would get workers, which refuse float8
            sys.exit(main())
