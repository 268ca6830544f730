import pytest
import torch

from tests.kernels.harness import KernelError, own_op, run
from tests.kernels.layer_inputs import check_repeats, normal

POSITIONS = own_op("next_positions(Tensor held, Tensor tokens, int most)")
ATTENTION = own_op(
    "cached_attention(Tensor query, Tensor? key, Tensor? value, Tensor keys, Tensor values, "
    "Tensor held, int window, float scale, float cap)"
)


def expected(q, k, v, is_seen, cap):
    k, v = (x.double().repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = q.double() @ k.mT * 0.3
    scores = (scores / cap).tanh() * cap if cap else scores
    return (scores.masked_fill(~is_seen, -torch.inf).softmax(-1) @ v).transpose(1, 2).float()


@pytest.mark.parametrize(("heads", "shared"), [(2, 2), (6, 2)])
@pytest.mark.parametrize(("window", "cap"), [(0, 0.0), (1, 0.0), (70, 2.0)])
def test_calls_of_any_length_give_what_one_causal_call_would(heads, shared, window, cap):
    q, k, v = (
        normal(1, heads, 200, 20),
        normal(1, shared, 200, 20, seed=1),
        normal(1, shared, 200, 9),
    )
    distance = torch.arange(200)[:, None] - torch.arange(200)
    right = expected(q, k, v, (distance >= 0) & (distance < (window or 200)), cap)
    caches, held = [torch.full((200, shared, width), torch.nan) for width in (20, 9)], 0
    for count in (1, 2, 1, 101, 1, 60, 33, 1):
        new = [x[:, :, held : held + count] for x in (q, k, v)]
        (found,) = run(ATTENTION, (*new, *caches, torch.tensor(held), window, 0.3, cap))
        torch.testing.assert_close(found, right[:, held : held + count])
        held += count
    assert caches[1].equal(v[0].transpose(0, 1))


@pytest.mark.parametrize("rows", [1, 5])
def test_with_no_new_keys_each_query_sees_all_that_are_held(rows):
    q, k, v = normal(1, 4, rows, 16), normal(300, 2, 16, seed=1), normal(300, 2, 16, seed=2)
    args = q, None, None, k, v, torch.tensor(257), 0, 0.3, 0.0
    held = (x[:257].transpose(0, 1)[None] for x in (k, v))
    torch.testing.assert_close(*run(ATTENTION, args), expected(q, *held, torch.tensor(True), 0))
    check_repeats(ATTENTION, *args)


def test_positions_and_limits():
    tokens, q = torch.zeros(1, 3, dtype=torch.int64), normal(1, 1, 3, 4)
    assert run(POSITIONS, (torch.tensor(5), tokens, 8))[0].tolist() == [[5, 6, 7]]
    for held in map(torch.tensor, (6, -1, 2**63 - 1)):
        with pytest.raises(KernelError, match="max_length of 8"):
            run(POSITIONS, (held, tokens, 8))
        with pytest.raises(KernelError, match="max_length of 8"):
            run(ATTENTION, (q, q, q, normal(8, 1, 4), normal(8, 1, 4), held, 0, 1.0, 0.0))
    with pytest.raises(KernelError, match="cannot attend"):
        run(ATTENTION, (q, q, q, normal(8, 1, 4), normal(7, 1, 4), torch.tensor(0), 0, 1.0, 0.0))
