"""Files that pass between us and other versions of peft and transformers."""

import json

import peft
import pytest
import torch
from common import MICRO, edit_json
from transformers import LlamaConfig, LlamaForCausalLM

from adp_ros.errors import AdpError
from adp_ros.policy import Policy
from adp_ros.policy.checkpoint import Checkpoint
from adp_ros.policy.weights import read_shape
from adp_ros.training import adapters

# Those of LoraConfig's arguments in peft 0.11.1, which OFT pins, that an adapter of ours could need.
OFT_PEFT_KEYS = {
    "peft_type",
    "task_type",
    "base_model_name_or_path",
    "inference_mode",
    "r",
    "target_modules",
    "lora_alpha",
    "lora_dropout",
    "bias",
    "init_lora_weights",
}


@pytest.fixture
def llama_adapters(micro):
    """By their stored names, with values that change the weights."""
    added = adapters.add(Policy.load(micro, "cpu").model)
    for adapter in added.values():
        torch.nn.init.normal_(adapter.lora_B[adapters.NAME].weight)
    return {name: adapter for name, adapter in added.items() if name.startswith("language_model")}


def test_an_adapter_has_only_keys_that_ofts_peft_knows(llama_adapters, tmp_path):
    adapters.write(tmp_path / "lora_adapter", llama_adapters)
    config = json.loads((tmp_path / "lora_adapter/adapter_config.json").read_text())
    assert set(config) <= OFT_PEFT_KEYS


def test_the_installed_peft_loads_an_adapter_with_the_same_effect(llama_adapters, tmp_path):
    adapters.write(tmp_path / "lora_adapter", llama_adapters)
    config = LlamaConfig(
        vocab_size=MICRO.vocabulary,
        hidden_size=MICRO.width,
        intermediate_size=MICRO.mlp_width,
        num_hidden_layers=MICRO.layers,
        num_attention_heads=MICRO.heads,
    )
    official = torch.nn.ModuleDict({"language_model": LlamaForCausalLM(config)})
    peft.PeftModel.from_pretrained(official, tmp_path / "lora_adapter")
    assert len(llama_adapters) == 7 * MICRO.layers
    for name, adapter in llama_adapters.items():
        loaded = official.get_submodule(name.removesuffix(".weight"))
        torch.testing.assert_close(loaded.get_delta_weight(adapters.NAME), adapter.get_delta_weight(adapters.NAME))


def set_text_config(folder, **values):
    edit_json(folder / "config.json", lambda config: config["text_config"].update(values))


def test_theta_is_read_as_transformers_5_writes_it(micro):
    written = LlamaConfig(
        hidden_size=MICRO.width,
        num_hidden_layers=MICRO.layers,
        num_attention_heads=MICRO.heads,
        rope_theta=500_000.0,
    ).to_dict()
    assert "rope_theta" not in written
    edit_json(micro / "config.json", lambda config: config.update(text_config=written))
    assert read_shape(Checkpoint(micro)).rope_theta == 500_000


@pytest.mark.parametrize(
    ("parameters", "theta"), [(None, 123), ({"rope_type": "default"}, 123), ({"rope_theta": 456}, 456)]
)
def test_the_older_theta_counts_only_where_the_newer_is_missing(micro, parameters, theta):
    set_text_config(micro, rope_theta=123.0, rope_parameters=parameters)
    assert read_shape(Checkpoint(micro)).rope_theta == theta


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"rope_type": "llama3", "rope_theta": 10000.0}, "rope_type to 'llama3'"),
        ({"type": "linear", "factor": 2.0}, "type to 'linear'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_theta": 0}, "positive number"),
        ({"rope_theta": "10000"}, "positive number"),
        ([], "not to an object"),
    ],
)
def test_any_other_rotary_embedding_is_refused(micro, parameters, message):
    set_text_config(micro, rope_parameters=parameters)
    with pytest.raises(AdpError, match=message):
        read_shape(Checkpoint(micro))
