"""The matrix product behind every layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.policy.products import fastest_product

HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # Only Llama's products lack a bias. torchao's weights are of its own types, and bring their own kernels.
    if torch.compiler.is_compiling() and bias is None and type(weight) in (Tensor, nn.Parameter):
        fastest: Tensor = fastest_product(x, weight)
        return fastest
    # On a CPU, torch gives float32 to MKL, which runs at half of oneDNN's speed on AMD. This call has no gradient.
    if HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled():
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return product
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
