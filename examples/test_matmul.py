"""A sweep over the matrix products of a small language model, from decoding to prefill."""

import pytest
import torch
import torch_npu  # noqa: F401


@pytest.mark.npu_profile(steps=5, warmup=1)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1024, 1024), (128, 1024, 2816), (512, 1024, 1024)])
def test_matmul(npu_profile, m, k, n, dtype):
    x = torch.rand(m, k, dtype=dtype, device="npu")
    weight = torch.rand(n, k, dtype=dtype, device="npu")

    for _ in npu_profile.steps():
        y = x @ weight.T

    torch.testing.assert_close(y.cpu().float(), x.cpu().float() @ weight.cpu().float().T, rtol=0.01, atol=0)
