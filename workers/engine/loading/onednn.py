"""Matrix products on oneDNN, which picks its code by the CPU's features, where torch's MKL goes by the maker."""

import torch

_X86 = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_USUAL_ROWS = 256  # a hint for the layout of packed weights


def suits(tensor: torch.Tensor) -> bool:
    return _X86 and tensor.is_cpu and tensor.dtype == torch.float32


def packed(weight: torch.Tensor) -> torch.Tensor:
    """A copy that is laid out for the kernel."""
    copy: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)
    return copy


def linear(
    inputs: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: tuple[str, str] = ("none", ""),
) -> torch.Tensor:
    name, variant = activation
    outputs: torch.Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, name, [], variant)
    return outputs
