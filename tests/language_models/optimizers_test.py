import math

import pytest
import torch

from fatwood.training import api
from fatwood.training.artifacts import SGD, AdamW, Group
from tests import models
from tests.training.runs import follow, start

GROUPS = [Group("0.weight", lr=0.05), Group(lambda _, tensor: tensor.dim() < 2, weight_decay=0)]


def batches(count):
    torch.manual_seed(0)
    return [(torch.randn(6, 5), torch.randint(3, (6,))) for _ in range(count)]


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [(AdamW, torch.optim.AdamW, {"eps": 1e-6}), (SGD, torch.optim.SGD, {"momentum": 0.9})],
)
def test_groups_follow_torchs_under_a_schedule(tmp_path, ours, theirs, options):
    model, options = models.mlp(5, 7, 3), options | {"lr": 0.01, "weight_decay": 0.5}
    run = start(tmp_path, model, batches(1)[0][0], optimizer=ours(groups=GROUPS, **options))
    run.optimizer.set_learning_rate(0.02)

    def optimizer_for(parameters):
        first, first_bias, last, last_bias = parameters
        groups = [
            {"params": [first], "lr": 0.1},
            {"params": [first_bias, last_bias], "weight_decay": 0},
            {"params": [last]},
        ]
        return theirs(groups, **options | {"lr": 0.02})

    follow(run, model, optimizer_for, batches(4), rtol=1e-4, atol=1e-5)


def test_a_group_that_takes_nothing_is_an_error(tmp_path):
    with pytest.raises(ValueError, match=r"'\*\.norm' gets no parameter"):
        start(tmp_path, models.mlp(5, 3), torch.ones(2, 5), optimizer=SGD(groups=[Group("*.norm")]))


def test_schedules_warm_up_and_go_on_after_a_resume(tmp_path):
    run = start(tmp_path, models.mlp(5, 3), torch.ones(2, 5))
    cosine = api.CosineLRScheduler(run.optimizer, 2, 6, 0.1)
    assert run.optimizer.get_learning_rate() == 0
    for step, batch in enumerate(batches(7), 1):
        run.step(*batch)
        api.ConstantLRScheduler(run.optimizer, 2, 0.1).step()
        assert run.optimizer.get_learning_rate() == pytest.approx(min(step / 20, 0.1))
        cosine.step()
        falling = (1 + math.cos(math.pi * min((step - 2) / 4, 1))) / 20
        assert run.optimizer.get_learning_rate() == pytest.approx(
            step / 20 if step < 2 else falling
        )
