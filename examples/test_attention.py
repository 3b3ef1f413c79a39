"""The attention block of a Llama-style decoder, built from torch_npu's fused operators."""

import pytest
import torch
import torch_npu
from torch import nn
from torch.nn import functional as F

BATCH, LENGTH, HEADS, HEAD_SIZE = 1, 1024, 4, 64
WIDTH = HEADS * HEAD_SIZE


class AttentionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(WIDTH))
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        angles = torch.outer(torch.arange(LENGTH), 10_000 ** -torch.arange(0, 1, 2 / HEAD_SIZE)).repeat(1, 2)
        self.register_buffer("cos", angles.cos()[None, None])
        self.register_buffer("sin", angles.sin()[None, None])

    def forward(self, x):
        hidden, _ = torch_npu.npu_rms_norm(x, self.gamma)
        q, k, v = (
            project(hidden).view(BATCH, LENGTH, HEADS, HEAD_SIZE).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        q = torch_npu.npu_rotary_mul(q, self.cos, self.sin)
        k = torch_npu.npu_rotary_mul(k, self.cos, self.sin)
        context = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + self.out(context.transpose(1, 2).reshape(BATCH, LENGTH, WIDTH))


@pytest.mark.npu_profile(steps=5, warmup=1, forbid=["AI_CPU"], require=["FlashAttentionScore*"])
def test_attention_block(npu_profile):
    block = AttentionBlock().to("npu", torch.bfloat16)
    x = torch.randn(BATCH, LENGTH, WIDTH, dtype=torch.bfloat16, device="npu")

    with torch.no_grad():
        y = npu_profile(block, x)

    assert y.isfinite().all()
