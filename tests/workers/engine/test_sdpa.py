"""Each kernel of attention against its formula in float64."""

import pytest
import torch

from evalq.workers.engine.attention import sdpa


@pytest.mark.parametrize(("queries", "keys"), [(3, 9), (100, 600)])
@pytest.mark.parametrize(
    "how", [{}, {"scale": 0.5}, {"cap": 2.0}, {"sinks": torch.tensor([-1.0, 0.0, 3.0, 9.0])}], ids=str
)
def test_attention_whole_and_merged_from_two_parts(queries, keys, how):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(1, 2, 2 * queries, 8), torch.randn(2, 1, keys, 2, 8).transpose(2, 3)
    visible, half, how = torch.rand(1, queries, keys) < 0.5, keys // 2, sdpa.SoftmaxOptions(**how)
    visible[0, 0, :half], visible[..., -1] = False, True  # one query sees nothing of the first part

    scores = (query.double() @ key.double().mT * (how.scale or 8**-0.5)).view(4, queries, keys)
    weights = (torch.tanh(scores / how.cap) * how.cap if how.cap else scores).exp() * visible
    weights /= weights.sum(-1, keepdim=True) + (0 if how.sinks is None else how.sinks.exp()[:, None, None])
    expected = (weights.view(1, 2, -1, keys) @ value.double()).float()

    def part(span):
        return query, key[:, :, span], value[:, :, span], sdpa.additive_mask(visible[..., span], 2, query), how

    torch.testing.assert_close(sdpa.whole(*part(slice(None))), expected)
    merged = sdpa.partial(*part(slice(half))).merged(sdpa.partial(*part(slice(half, None))))
    torch.testing.assert_close(merged.finished(how.sinks), expected)
