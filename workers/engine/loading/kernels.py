"""Swaps a model's layers for quicker ones that compute the same function."""

from collections import Counter
from functools import cached_property
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from evalq.workers.engine.attention import interface
from evalq.workers.engine.hardware import memory
from evalq.workers.engine.loading import onednn

_GATED = ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen3_5", "Gemma", "Gemma2", "Gemma3")
_MLPS = {
    "GPT2MLP": ("c_fc", "act"),
    "GPTNeoXMLP": ("dense_h_to_4h", "act"),
    "PhiMLP": ("fc1", "activation_fn"),
    **{f"{family}MLP": ("gate_proj", "act_fn") for family in _GATED},
}
"""MLPs that are known to treat each token by itself, with the layer whose output goes straight to the activation."""

_ACTIVATIONS = {
    "NewGELUActivation": ("gelu", "tanh"),
    "FastGELUActivation": ("gelu", "tanh"),
    "GELUTanh": ("gelu", "tanh"),
    "GELUActivation": ("gelu", "none"),
    "SiLUActivation": ("swish", ""),
    "SiLU": ("swish", ""),
}
"""In oneDNN's words."""


class OneDnnLinear(nn.Module):
    """A linear layer on oneDNN."""

    def __init__(self, weight: torch.Tensor, bias: nn.Parameter | None, *, pack: bool) -> None:
        """With `pack`, a copy of the weight is laid out for the kernel once, rather than at every call."""
        super().__init__()
        self.bias = bias
        self.activation = ("none", "")
        weight = weight.detach()
        self._weight = onednn.packed(weight) if pack else weight

    @cached_property
    def weight(self) -> torch.Tensor:
        """For the few models that read a layer's weight themselves."""
        return self._weight.to_dense()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._weight.shape[0])
        return onednn.linear(inputs, self._weight, self.bias, self.activation)


class WantedOnly(nn.Module):
    """The last layer's MLP, whose output no later token reads: it runs only where logits are wanted."""

    def __init__(self, mlp: nn.Module) -> None:
        super().__init__()
        self.mlp = mlp

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        wanted = interface.current.get().wanted
        if wanted is None or len(wanted) == hidden.shape[1]:
            outputs: torch.Tensor = self.mlp(hidden)
            return outputs
        wanted = wanted.to(hidden.device)
        return torch.zeros_like(hidden).index_copy_(1, wanted, self.mlp(hidden[:, wanted]))


def _use_onednn(model: Any) -> None:
    users = Counter(weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False))
    files = memory.mapped_files()
    adapted = tuple(f"{name}." for name, layer in model.named_modules() if type(layer).__module__.startswith("peft."))
    for name in [name for name, _ in model.named_modules()]:  # by name, so that each old layer is freed in turn
        layer = model.get_submodule(name)
        if type(layer) not in (nn.Linear, Conv1D) or name.startswith(adapted):  # peft reads its layers' weights
            continue
        alone = users[layer.weight.data_ptr()] == 1  # a packed copy of a tied head costs more than it gains
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        model.set_submodule(name, OneDnnLinear(weight, layer.bias, pack=alone))
        if alone:
            memory.forget(layer.weight, files)


def _fuse_activation(mlp: nn.Module) -> None:
    first, second = _MLPS[type(mlp).__name__]
    layer, activation = mlp.get_submodule(first), _ACTIVATIONS.get(type(mlp.get_submodule(second)).__name__)
    if activation and isinstance(layer, OneDnnLinear):
        layer.activation = activation
        mlp.set_submodule(second, nn.Identity())
    elif activation == ("gelu", "tanh"):  # transformers spells it out in eight operations
        mlp.set_submodule(second, nn.GELU(approximate="tanh"))


def _known_mlps(model: Any) -> list[tuple[str, nn.Module]]:
    stock = [pair for pair in model.named_modules() if type(pair[1]).__module__.startswith("transformers.models.")]
    return [(name, layer) for name, layer in stock if type(layer).__name__ in _MLPS]


def group_experts(model: Any) -> None:
    """Has a mixture run its experts as one grouped product at every batch size, where transformers would switch.

    On a recent GPU that does not wait for the host, so a step can be captured.
    """
    config = model.config.get_text_config()
    if getattr(config, "_experts_implementation", None) == "auto":
        config._experts_implementation = "grouped_mm"


def speed_up(model: Any) -> None:
    if onednn.suits(model.get_input_embeddings().weight):
        _use_onednn(model)
    for _, mlp in _known_mlps(model):
        _fuse_activation(mlp)


def skip_unwanted(model: Any) -> None:
    """Makes the last MLP of a model on the packed path skip the tokens whose logits are not wanted."""
    if len(mlps := _known_mlps(model)) == model.config.get_text_config().num_hidden_layers:
        name, last = mlps[-1]
        model.set_submodule(name, WantedOnly(last))
