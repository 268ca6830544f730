import asyncio
import concurrent.futures
import functools
import gc
import random
import subprocess
import sys
import threading
import time

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fatwood
from fatwood import _C, _rows, serving
from fatwood.serving import Batcher, DeadlineError, QueueFullError
from tests import models
from tests.devices import on_each_device

BATCH = torch.export.Dim("batch")
FOREVER = 1e6


def exported(model, example, **sizes):
    shapes = ({0: BATCH, **{int(key[1:]): dim for key, dim in sizes.items()}},)
    return fatwood.export(model.eval(), example, shapes)


@pytest.fixture(scope="module")
def linear():
    return exported(nn.Linear(3, 2), torch.ones(2, 3))


@on_each_device
def test_requests_of_random_shapes_get_what_the_model_gives(device):
    model, generator = models.Encoder().eval().to(device), random.Random(0)
    program = exported(model, torch.ones(2, 5).long().to(device), d1=torch.export.Dim.AUTO)
    shapes = [(generator.choice([1, 1, 2, 3, 9]), generator.choice([4, 7])) for _ in range(60)]
    inputs = [torch.randint(1000, shape, device=device) for shape in shapes]
    with Batcher(program, max_batch_size=8, max_delay_ms=FOREVER, workers=2) as batcher:
        futures = [batcher.submit(each) for each in inputs]
    for future, x in zip(futures, inputs, strict=True):
        assert isinstance(future, concurrent.futures.Future)
        assert_close(future.result(0), model(x), atol=1e-4, rtol=1e-4)
    seen = batcher.statistics()
    assert sum(rows * n for rows, n in seen.batch_sizes.items()) == sum(map(len, inputs))
    assert seen.answered == 60 > sum(seen.batch_sizes.values())
    assert seen.batch_sizes[9] == sum(len(x) == 9 for x in inputs)
    assert 0 < seen.p50_ms <= seen.p90_ms <= seen.p99_ms


def test_a_full_batch_goes_at_once_and_a_lone_request_after_the_delay(linear):
    with Batcher(linear, 3, FOREVER) as batcher:
        futures = [batcher.submit(torch.ones(rows, 3)) for rows in (1, 2, 1)]
        futures[1].result(30)
        assert not futures[2].done()
        assert batcher.statistics().queue_depth == 1
    with Batcher(linear, 3, 20) as batcher:
        batcher.submit(torch.ones(1, 3)).result(30)
        assert batcher.statistics().p50_ms >= 18


def test_the_delay_is_not_waited_out_again_for_callers_that_are_all_there(linear):
    x = torch.ones(1, 3)
    with Batcher(linear, 32, 400) as batcher:
        times = []
        for _ in range(6):
            start = time.perf_counter()
            for future in [batcher.submit(x) for _ in range(3)]:
                future.result(30)
            times.append(time.perf_counter() - start)
        assert batcher.statistics().batch_sizes == {3: 6}
        assert times[0] >= 0.4 > sorted(times)[3]
        batcher.submit(x).result(30)  # Two callers have gone.


def test_a_future_is_the_same_however_it_is_asked(linear):
    x = torch.ones(1, 3)
    with Batcher(linear, 2, FOREVER) as batcher:
        first, seen = batcher.submit(x), []
        for timeout in (0.01, 0, -1):
            with pytest.raises(concurrent.futures.TimeoutError):
                first.result(timeout)
        first.add_done_callback(seen.append)
        second = batcher.submit(x)
        answer = second.result()
        assert second.done()
        assert not second.cancel()
        assert second.result() is answer
        assert set(concurrent.futures.as_completed([first, second], 30)) == {first, second}
        bad = batcher.submit(x.long())
        with pytest.raises(TypeError, match="must be float32"):
            bad.result()
        assert isinstance(bad.exception(), TypeError)
        assert not hasattr(bad, "nothing")

        waiting = batcher.submit(x)
        threading.Timer(0.02, waiting.cancel).start()
        with pytest.raises(concurrent.futures.CancelledError):
            waiting.result()
    assert seen == [first]


def test_nested_outputs_with_the_batch_on_any_axis():
    model = nn.LSTM(3, 4, 2, batch_first=True)
    inputs = [torch.randn(rows, 5, 3) for rows in (1, 2)]
    with Batcher(exported(model, inputs[1]), 3, FOREVER) as batcher:
        futures = [batcher.submit(input=each) for each in inputs]
        assert_close([each.result(30) for each in futures], list(map(model, inputs)))


def test_inputs_are_copied_and_results_hold_only_their_own_rows(linear):
    x = torch.ones(3, 1).t()
    expected = linear(x)
    with Batcher(linear, 8, FOREVER) as batcher:
        futures = [batcher.submit(x), batcher.submit(x.zero_())]
    assert_close(futures[0].result(), expected)
    assert futures[0].result().untyped_storage().nbytes() == 8


def test_a_bad_request_fails_alone():
    model = nn.Embedding(10, 2)
    with Batcher(exported(model, torch.ones(2).long()), 16, FOREVER) as batcher:
        futures = [batcher.submit(torch.tensor([n])) for n in (1, 2, 99, 3, -7)]
        wrong = [batcher.submit(*x) for x in [[torch.ones(1)], [torch.ones(1, 1).long()], [1], []]]
    assert [type(each.exception()) for each in wrong] == [
        TypeError,
        ValueError,
        TypeError,
        TypeError,
    ]
    assert "must be int64[batch], and is float32[1]" in str(wrong[0].exception())
    assert [bool(each.exception()) for each in futures] == [False, False, True, False, True]
    assert_close(futures[3].result(), model.weight[3:4])


class Lookups(nn.Module):
    """Column i of its input is an index for the op i, and 0 to 3 are in range."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.arange(12.0).view(4, 3))

    def forward(self, x):
        rows, picks = self.table[:, 0].expand(x.size(0), 4), x.unbind(1)
        found = [
            nn.functional.embedding(picks[0], self.table).sum(1),
            self.table.index_select(0, picks[1]).sum(1),
            self.table.t()[:, picks[2]].sum(0),
            rows.gather(1, picks[3][:, None]).sum(1),
            rows.scatter(1, picks[4][:, None], 9.0).sum(1),
            nn.functional.nll_loss(rows, picks[5], reduction="none"),
        ]
        torch._assert_async((picks[6] < 4).all(), "Too large")
        return torch.stack(found, 1)


@on_each_device
def test_indices_are_checked_before_their_kernels(device, monkeypatch):
    """A GPU always gets these checks, since its own would end the use of it."""

    def served(native, mask):
        return _C.Served(native, _rows.proofs_of(native.stored()), True)

    monkeypatch.setattr(serving, "_served", served)
    model = Lookups().to(device)
    good = torch.tensor([[3, 0, -4, 1, 2, -100, 0], [0, 3, 3, 3, 0, 3, 1]], device=device)
    bad = [
        good.index_fill(1, torch.tensor(i, device=device), index)
        for i, index in [*((i, 4) for i in range(7)), (0, -1), (2, -5)]
    ]
    with Batcher(exported(model, good), 64, FOREVER) as batcher:
        futures = [batcher.submit(x) for x in (good, *bad, good)]
    names = "embedding index_select index gather scatter nll_loss_forward - embedding index"
    for future, name in zip(futures[1:-1], names.split(), strict=True):
        message = "Too large" if name == "-" else f"An index is out of range in aten::{name}"
        assert str(future.exception()).startswith(message)
    assert_close([futures[0].result(), futures[-1].result()], [model(good)] * 2)
    assert batcher.why_not_joined == ""


@pytest.mark.gpu
@pytest.mark.skipif(not fatwood.build_info()["cuda"], reason="This build has no CUDA.")
def test_the_callers_streams_and_the_workers_wait_for_each_other():
    model, writer, reader = nn.Linear(3, 2).cuda(), torch.cuda.Stream(), torch.cuda.Stream()
    x = torch.zeros(1, 3, device="cuda")
    with Batcher(exported(model, x.repeat(2, 1)), 1, 0) as batcher:
        torch.cuda.synchronize()
        with torch.cuda.stream(writer):
            torch.cuda._sleep(10**8)
            future = batcher.submit(x.fill_(1))
        with torch.cuda.stream(reader):
            answer = future.result(30)
            torch.cuda._sleep(10**8)
            copy = answer.clone()
        del future, answer  # Later answers must not get that memory while the copy is pending.
        for _ in range(4):
            batcher.submit(torch.zeros(1, 3, device="cuda")).result(30)
    torch.cuda.synchronize()
    assert_close(copy, model(x))


def test_requests_are_not_joined_where_that_would_change_them():
    inputs = [torch.randn(rows, 3) for rows in (2, 3, 2)]
    plain, mixing = (
        exported(models.Function(f), inputs[1]) for f in (torch.neg, lambda x: x.cumsum(0))
    )
    with Batcher(plain, 64, FOREVER) as batcher:
        futures = [batcher.submit(x) for x in inputs[:2]]
        with pytest.warns(UserWarning, match=r"alone. aten::cumsum \(batcher_test.py:\d+\) works"):
            batcher.swap(mixing)
        assert_close(batcher.submit(inputs[2]).result(30), inputs[2].cumsum(0))  # With no delay.
    assert_close([future.result() for future in futures], [x.cumsum(0) for x in inputs[:2]])
    assert batcher.statistics().batch_sizes == {2: 2, 3: 1}


@pytest.mark.parametrize(
    ("function", "batch"),
    [
        (torch.neg, torch.export.Dim("batch", min=2, max=5)),
        (lambda x: x * 2 if 1 < x.size(0) < 6 else x * 3, BATCH),
        (lambda x: x[:, :1].squeeze() * 2, BATCH),
    ],
)
def test_a_request_meets_the_guards_that_it_would_alone(function, batch):
    program = fatwood.export(models.Function(function), torch.ones(3, 3), ({0: batch},))
    inputs = [torch.randn(rows, 3) for rows in (1, 1, 2, 3, 2, 2, 2, 2)]
    with Batcher(program, 64, FOREVER) as batcher:
        futures = [batcher.submit(x) for x in inputs]
    assert [type(future.exception()) for future in futures[:2]] == [_C.GuardError] * 2
    assert_close([future.result() for future in futures[2:]], list(map(function, inputs[2:])))
    assert max(batcher.statistics().batch_sizes) > 3


def test_a_batch_does_not_choose_a_graph_for_its_requests():
    def exported_for(function, **limits):
        shapes = ({0: torch.export.Dim("batch", **limits)},)
        return fatwood.export(models.Function(function), torch.ones(4, 3), shapes)._native.stored()

    graphs = [exported_for(torch.neg, max=4), exported_for(torch.sin, min=4)]
    program = fatwood.Program(_C.join_programs(graphs), "cpu", False)
    inputs = [torch.randn(rows, 3) for rows in (2, 2, 2, 2, 5, 6, 7, 8)]
    with Batcher(program, 64, FOREVER) as batcher:
        futures = [batcher.submit(x) for x in inputs]
    assert_close([future.result() for future in futures], list(map(program, inputs)))
    assert batcher.statistics().batch_sizes == {4: 2, 26: 1}


def test_a_full_queue_cancellation_and_closing(linear):
    x = torch.ones(1, 3)
    with Batcher(linear, 8, FOREVER, max_queue_size=2) as batcher:
        first, second = batcher.submit(x), batcher.submit(x)
        with pytest.raises(QueueFullError, match="full, with 2 requests"):
            batcher.submit(x)
        assert first.cancel()
        third = batcher.submit(x)
    assert concurrent.futures.wait([first, second, third], 0).not_done == set()
    assert first.cancelled()
    assert not second.cancel()
    seen = batcher.statistics()
    assert (seen.answered, seen.cancelled, seen.refused, seen.batch_sizes) == (2, 1, 1, {2: 1})
    with pytest.raises(RuntimeError, match="closed"):
        batcher.submit(x)


started, gate = threading.Event(), threading.Event()


@torch.library.custom_op("batcher_test::blocked", mutates_args=())
def blocked(x: torch.Tensor) -> torch.Tensor:
    started.set()
    gate.wait(30)
    return x.clone()


blocked.register_fake(torch.empty_like)


def test_a_deadline_holds_while_the_worker_is_busy():
    started.clear()
    gate.clear()
    with Batcher(exported(models.Function(blocked), torch.ones(2)), 1, 0) as batcher:
        running = batcher.submit(torch.ones(1))
        assert started.wait(30)
        late = batcher.submit(torch.ones(1), timeout_ms=5)
        assert isinstance(late.exception(20), DeadlineError)
        assert isinstance(late.exception(), TimeoutError)
        assert not running.done()
        gate.set()
    assert (running.result(), batcher.statistics().expired) == (1, 1)


meeting = threading.Barrier(2)


@torch.library.custom_op("batcher_test::meet", mutates_args=())
def meet(x: torch.Tensor) -> torch.Tensor:
    """With 0 it holds the worker up. With 1 it returns only if another call runs beside it."""
    if x.item():
        meeting.wait(10)
    return blocked(x)


meet.register_fake(torch.empty_like)


def test_batches_run_side_by_side_when_there_is_one_for_each_thread(request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    started.clear()
    gate.clear()
    with Batcher(exported(models.Function(meet), torch.ones(2)), 1, 0) as batcher:
        batcher.submit(torch.zeros(1))
        assert started.wait(30)
        futures = [batcher.submit(torch.ones(1)) for _ in range(2)]
        gate.set()
        assert [future.result(30) for future in futures] == [1, 1]
        assert batcher.submit(torch.zeros(1)).result(30) == 0


def test_swaps_under_load():
    layers = [nn.Linear(3, 2) for _ in range(2)]
    programs = [exported(each, torch.ones(2, 3)) for each in layers]

    def client(seed):
        x = torch.randn(1, 3)
        y = batcher.submit(x).result(30)
        if seed % 20 == 0:
            batcher.swap(programs[seed // 20 % 2])
        return [torch.allclose(y, each(x), atol=1e-5) for each in layers].index(True)

    with Batcher(programs[0], 4, 0.2) as batcher, concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert set(pool.map(client, range(1000))) == {0, 1}
        with pytest.raises(ValueError, match="differ from the old"):
            batcher.swap(exported(nn.Linear(3, 5), torch.ones(2, 3)))


def test_asyncio(linear):
    x = torch.randn(4, 3)

    async def main():
        with Batcher(linear, 4, FOREVER) as batcher:
            rows = await asyncio.gather(*(batcher.submit(each) for each in x.split(1)))
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(batcher.submit(x[:1]), 0.01)
            await asyncio.sleep(0.01)
        return rows, batcher.statistics().cancelled

    rows, cancelled = asyncio.run(main())
    assert_close(torch.cat(rows), linear(x))
    assert cancelled == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: fatwood.export(nn.Tanh(), x), r"no symbolic batch size.*Dim\(\"batch\"\)"),
        (lambda x: exported(models.Function(torch.sum), x), r"`output` is float32\[\]"),
        (lambda x: exported(models.Function(lambda x: x @ x.t()), x), "exactly once"),
        (lambda x: fatwood.export(nn.BatchNorm1d(3), x, ({0: BATCH},)), "in eval mode"),
    ],
)
def test_a_program_that_cannot_be_batched(make, message):
    with pytest.raises(ValueError, match=message):
        Batcher(make(torch.ones(2, 3)))


@pytest.mark.parametrize("name", ["max_batch_size", "max_delay_ms", "max_queue_size", "workers"])
def test_a_wrong_setting(linear, name):
    with pytest.raises(ValueError, match=f"{name} is -1"):
        Batcher(linear, **{name: -1})


def test_a_forgotten_batcher_finishes_its_work(linear, tmp_path):
    future = Batcher(linear, 8, FOREVER).submit(torch.ones(1, 3))
    gc.collect()
    assert future.result(30).shape == (1, 2)
    linear.save(tmp_path / "model.fw")
    code = """import fatwood, torch
batcher = fatwood.serving.Batcher(fatwood.load("model.fw"), 8, 1e6)
batcher.submit(torch.ones(1, 3)).add_done_callback(lambda done: print(len(done.result())))"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"1\n"
