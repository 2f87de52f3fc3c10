"""A transformer's products of matrices, in the forms that a processor computes soonest."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class QuickLinear(nn.Linear):
    """PyTorch leaves single precision to MKL, which on AMD's processors takes twice as long as oneDNN."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102, as TorchScript skips only a branch of this very form
            if _suits_onednn(inputs):
                return functional.linear(inputs.to_mkldnn(), self.weight, self.bias).to_dense()
        return functional.linear(inputs, self.weight, self.bias)


def _suits_onednn(inputs: Tensor) -> bool:
    otherwise = torch.is_autocast_enabled("cpu") or torch.jit.is_tracing() or torch.compiler.is_compiling()
    return _HAS_ONEDNN and inputs.is_cpu and inputs.dtype == torch.float32 and not otherwise


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """In bfloat16 on a processor, the plain formula takes half the time of PyTorch's fused one."""
    if query.is_cpu and query.dtype == torch.bfloat16:
        return (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
    return functional.scaled_dot_product_attention(query, key, value)
