"""A layer whose weight is not contiguous costs the batch, in rowkit's memory and in PyTorch's."""

import pytest
import torch
from support import scratch_bytes
from torch.profiler import ProfilerActivity, profile

import rowkit.torch as rt


@pytest.mark.parametrize(
    ("layer", "options"),
    [(rt.Embedding, {}), (rt.EmbeddingBag, {"mode": "max"}), (rt.EmbeddingBag, {"mode": "sum"})],
)
def test_a_transposed_weight_is_not_copied(layer, options):
    table, ids = torch.randn(16, 2**15).t(), torch.tensor([[5, 9, 5], [0, 30_000, 7]])

    def forward_and_backward(weight):
        module = layer.from_pretrained(weight, freeze=False, sparse=True, **options)
        assert module.weight.stride() == weight.stride()
        weights = [torch.full(ids.shape, 0.5, requires_grad=True)] if options == {"mode": "sum"} else []
        out = module(ids, None, *weights) if weights else module(ids)
        return out, *torch.autograd.grad(out.square().sum(), [module.weight, *weights])

    want, got = forward_and_backward(table.contiguous()), []
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, acc_events=True) as profiler:
        assert scratch_bytes(lambda: got.extend(forward_and_backward(table))) < table.nbytes // 16
    assert max(event.cpu_memory_usage for event in profiler.events()) < table.nbytes // 16
    for ours, theirs in zip(got, want, strict=True):
        assert torch.equal(ours.to_dense(), theirs.to_dense())
