"""Sessions of one program, each with its own buffers."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import fatwood


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.state = nn.Linear(3, 3), nn.Buffer(torch.randn(3))

    def forward(self, x):
        self.state.copy_(self.layer(self.state + x).tanh())
        return self.state


@pytest.fixture(params=[False, True], ids=["torch", "portable"])
def pair(request):
    torch.manual_seed(0)
    model = Remembering().requires_grad_(False)
    return model, fatwood.export(model, torch.ones(3), portable=request.param)


def test_each_session_follows_a_model_of_its_own(pair):
    (model, program), rng = pair, random.Random(0)
    users = [(program, copy.deepcopy(model))]
    for _ in range(300):
        index, choice = rng.randrange(len(users)), rng.random()
        ours, theirs = users[index]
        if choice < 0.05:
            users.append((program.session(), copy.deepcopy(model)))
        elif choice < 0.15 and ours is not program:
            ours.reset()
            users[index] = ours, copy.deepcopy(model)
        else:
            x = torch.randn(3)
            torch.testing.assert_close(ours(x), theirs(x))
    assert len(users) > 5


def test_threads_with_sessions_share_no_state(pair):
    model, program = pair
    inputs = torch.randn(4, 200, 3)

    def last(call, rows):
        return [call(x) for x in rows][-1]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda rows: last(program.session(), rows), inputs))
    torch.testing.assert_close(found, [last(copy.deepcopy(model), rows) for rows in inputs])


def test_a_file_has_the_state_of_the_programs_own_session(pair, tmp_path):
    (model, program), x = pair, torch.ones(3)
    program(x), model(x), program.session()(2 * x)
    program.save(tmp_path / "model.fw")
    torch.testing.assert_close(fatwood.load(tmp_path / "model.fw").session()(x), model(x))


def test_a_session_outlives_its_program_and_copies_no_other_weight():
    model, x = Remembering().requires_grad_(False), torch.ones(3)
    program = fatwood.export(model, x)
    session = program.session()
    first, second = (user._native.stored().tensors() for user in (program, session._program))
    assert {name for name in first if first[name].data_ptr() != second[name].data_ptr()} == {
        "state"
    }
    del program, first
    torch.testing.assert_close(session(x), model(x))
