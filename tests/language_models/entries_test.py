import pytest
import torch
from torch import nn

import fatwood


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("left", torch.ones(4, 4))
        self.register_buffer("right", torch.ones(4, 4))

    def store(self, x, y):
        self.left.add_(self.first(x)[0])
        self.right.copy_(y)
        return self.left.sum()

    def forward(self, x):
        # Two products of one input, which may not be joined as those of fixed weights are.
        return torch.cat([x @ self.left, x @ self.right, self.first(x), self.second(x)])


@pytest.fixture(scope="module", params=[False, True])
def pair(request, tmp_path_factory):
    torch.manual_seed(0)
    model, x = Memory().requires_grad_(False), torch.randn(4, 4)
    entries = {
        "forward": fatwood.Entry(x, [{0: torch.export.Dim("rows")}]),
        "store": fatwood.Entry((x, x.clone())),
    }
    path = tmp_path_factory.mktemp("entries") / "model.fw"
    fatwood.export_entries(model, entries, portable=request.param).save(path)
    return model, fatwood.load(path)


def test_entry_points_share_a_sessions_buffers_and_no_others(pair):
    (model, program), (x, y) = pair, torch.randn(2, 4, 4)
    session, before = program.session(), model(x[:3])
    assert program.entries == ["forward", "store"]
    torch.testing.assert_close(session.entry("store")(x, y=y), model.store(x, y))
    twin = session.copy()
    torch.testing.assert_close(session(x[:3]), model(x[:3]))
    torch.testing.assert_close(program(x[:3]), before)
    session.entry("store").reset()
    torch.testing.assert_close(session(x[:3]), before)
    torch.testing.assert_close(twin(x[:3]), model(x[:3]))


def test_saving_through_any_entry_point_keeps_them_all(pair, tmp_path):
    pair[1].entry("store").save(tmp_path / "again.fw")
    assert fatwood.load(tmp_path / "again.fw").entries == ["forward", "store"]


def test_a_session_does_not_load_over_other_weights(tmp_path):
    first, second = (
        fatwood.export_entries(Memory(), {"store": fatwood.Entry(tuple(torch.ones(2, 4, 4)))})
        for _ in range(2)
    )
    first.session().save(tmp_path / "session")
    with pytest.raises(fatwood.FormatError, match="another program"):
        second.session().load(tmp_path / "session")


def test_an_entry_point_may_not_change_a_parameter():
    class Writing(Memory):
        def put(self, x):
            self.first.weight.copy_(x)

    with pytest.raises(ValueError, match=r"`put` changes the parameter `first\.weight`"):
        fatwood.export_entries(Writing(), {"put": fatwood.Entry(torch.ones(4, 4))})


def test_wrong_names(pair):
    with pytest.raises(ValueError, match="It has `forward`, `store`"):
        pair[1].entry("load")
    with pytest.raises(ValueError, match="no method `load`"):
        fatwood.export_entries(Memory(), {"load": fatwood.Entry(())})
    with pytest.raises(TypeError, match=r"fatwood\.Entry"):
        fatwood.export_entries(Memory(), {"forward": (torch.ones(4, 4),)})
