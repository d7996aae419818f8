"""Swaps a model's layers for quicker ones that compute the same function."""

from typing import Any

import torch
from torch import nn
from transformers.activations import FastGELUActivation, NewGELUActivation
from transformers.pytorch_utils import Conv1D

_USUAL_ROWS = 256  # a hint for the layout of packed weights


class OneDnnLinear(nn.Module):
    """A linear layer on oneDNN, which picks its code by the CPU's features, where torch's MKL goes by the maker."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, *, pack: bool) -> None:
        """With `pack`, a copy of the weight is laid out for the kernel once, rather than at every call."""
        super().__init__()
        self.bias = None if bias is None else bias.detach().clone()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS) if pack else weight

    @property
    def weight(self) -> torch.Tensor:
        """For the few models that read a layer's weight themselves."""
        return self._weight.to_dense()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not inputs.numel():
            return inputs.new_empty(*inputs.shape[:-1], self._weight.shape[0])
        outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self.bias, "none", [], "")
        return outputs


def _suits_onednn(weight: torch.Tensor) -> bool:
    x86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return x86 and weight.device.type == "cpu" and weight.dtype == torch.float32


@torch.no_grad()
def speed_up(model: Any) -> None:
    embedding = model.get_input_embeddings().weight
    for name in [name for name, _ in model.named_modules()]:  # by name, so that each old layer is freed in turn
        layer = model.get_submodule(name)
        if type(layer) in (NewGELUActivation, FastGELUActivation):
            model.set_submodule(name, nn.GELU(approximate="tanh"))
        elif type(layer) in (nn.Linear, Conv1D) and _suits_onednn(layer.weight):
            weight = layer.weight.detach().T if isinstance(layer, Conv1D) else layer.weight.detach()
            model.set_submodule(name, OneDnnLinear(weight, layer.bias, pack=layer.weight is not embedding))
