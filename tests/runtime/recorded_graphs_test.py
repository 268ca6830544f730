"""CUDA graphs and the C API's streams, on torch's own allocator and CUDAGraph, with no GPU."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import pytest

ctypes.CDLL(os.path.abspath(os.environ["RECORDER"]), mode=ctypes.RTLD_GLOBAL)

import torch  # noqa: E402

import fatwood  # noqa: E402
from tests import models  # noqa: E402
from tests.runtime.clients import CProgram, check_refusals, replaying  # noqa: E402

recorder = torch.ops.recorder
STREAM, OTHER_STREAM = 4096, 8192
MB = 2**20
is_capturing = torch.cuda.is_current_stream_capturing

hooks = []


@torch.library.custom_op("recorded::copy", mutates_args=())
def copy(x: torch.Tensor) -> torch.Tensor:
    for hook in hooks:
        hook()
    return x.clone()


copy.register_fake(torch.empty_like)


def calls(*kinds):
    return [call for call in recorder.take_log().splitlines() if call.startswith(kinds)]


def check(program, rows=2):
    x = torch.randn(rows, 3)
    assert torch.equal(program(x.cuda()).cpu(), x)


@pytest.fixture(autouse=True)
def fresh_device():
    hooks.clear()
    torch.cuda.init()
    torch.cuda.empty_cache()
    recorder.use_stream(STREAM, 0)
    recorder.set_capturing(False)
    recorder.set_free_bytes(2**40)
    recorder.take_log()


@pytest.fixture
def program(tmp_path):
    return replaying(models.Function(copy), torch.ones(2, 3), tmp_path / "model.fw")


def test_the_thread_that_captures_has_just_run_plainly(program):
    runs = []
    hooks.append(lambda: runs.append((get_ident(), is_capturing())))
    check(program)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check, program).result()
        other = pool.submit(get_ident).result()
    check(program)
    assert runs == [(get_ident(), False), (other, False), (other, True)]
    assert calls("replay") == [f"replay stream={STREAM}"]


def test_no_two_living_graphs_share_a_stream(program, tmp_path):
    def fill(target, sizes):
        for rows in sizes:
            for _ in range(3):
                check(target, rows)
        return calls("capture")

    others = [fatwood.load(tmp_path / "model.fw", "cuda", cuda_graph=True) for _ in range(4)]
    living = [stream for other in others for stream in fill(other, range(2, 10))]
    evicting = fill(program, range(2, 42))
    assert len(set(living + evicting[-8:])) == 40  # Torch's pool has 32.
    assert len(set(evicting)) == 8


def test_the_allocators_cache_makes_room_for_a_graph(program):
    hooks.append(lambda: torch.empty(40 * MB, dtype=torch.uint8, device="cuda"))
    recorder.set_free_bytes(60 * MB)
    for _ in range(3):
        check(program)
    assert len(calls("replay")) == 1


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        (lambda: torch.empty(80 * MB, dtype=torch.uint8, device="cuda"), "out of memory"),
        (
            lambda: torch.cuda.current_stream().synchronize(),
            "not permitted when stream is capturing",
        ),
    ],
)
def test_calls_stay_plain_after_a_capture_fails(program, obstacle, cause, capfd, recwarn):
    attempts = []
    hooks.append(lambda: is_capturing() and (attempts.append(1), obstacle()))
    recorder.set_free_bytes(60 * MB)
    for _ in range(4):
        check(program)
    assert (attempts, calls("replay")) == ([1], [])
    said = capfd.readouterr().err + "".join(str(warning.message) for warning in recwarn)
    assert cause in said
    assert "Graph is empty" not in said

    hooks.clear()
    for _ in range(3):
        check(program, rows=5)
    assert len(calls("replay")) == 1


def test_a_call_on_another_stream_waits_for_the_last(program):
    x = torch.ones(2, 3).cuda()
    for _ in range(3):
        program(x)
    calls()
    recorder.use_stream(OTHER_STREAM, 0)
    program(x)
    assert calls("record", "wait", "copy", "replay")[:4] == [
        f"record stream={STREAM}",
        *(f"{call} stream={OTHER_STREAM}" for call in ("wait", "copy", "replay")),
    ]


def test_a_program_becomes_part_of_the_callers_own_graph(program):
    x, graph = torch.zeros(2, 3).cuda(), torch.cuda.CUDAGraph()
    for _ in range(3):
        program(x)
    graph.capture_begin()
    y = program(x)
    graph.capture_end()
    x.copy_(torch.ones(2, 3))
    graph.replay()
    assert torch.equal(y.cpu(), torch.ones(2, 3))


def test_work_on_the_host_is_refused(tmp_path):
    check_refusals(tmp_path / "model.fw")


def test_adamw_refuses_to_be_captured_and_changes_nothing():
    weight = torch.ones(3).cuda()
    weight.grad = torch.ones(3).cuda()
    optimizer = fatwood.optim.AdamW([weight])
    recorder.set_capturing(True)
    with pytest.raises(RuntimeError, match="cannot be part of a CUDA graph"):
        optimizer.step()
    assert not optimizer.state[weight]
    with pytest.raises(RuntimeError, match="cannot be part of a CUDA graph"):
        fatwood.training.adamw_step(*[[weight.clone()] for _ in range(4)], [1])
    assert calls("launch") == []


@pytest.mark.parametrize(
    ("stream", "waits"),
    [
        (None, ["synchronize device"]),
        (OTHER_STREAM, [f"record stream={OTHER_STREAM}", f"wait stream={STREAM}"]),
    ],
)
def test_the_c_api_reads_an_input_after_it_is_written(program, stream, waits, tmp_path):
    client, x = CProgram(tmp_path / "model.fw"), torch.ones(2, 3).cuda()
    calls()
    y = client(x, stream)
    order = calls("record", "wait", "copy", "synchronize")
    assert order[: len(waits) + 2] == [
        *waits,
        f"copy stream={STREAM}",
        f"synchronize stream={STREAM}",
    ]
    assert torch.equal(y.cpu(), torch.ones(2, 3))


def test_an_empty_device_tensor_crosses_as_dlpack(program, tmp_path):
    y = CProgram(tmp_path / "model.fw")(torch.empty(0, 3, device="cuda"))
    assert y.is_cuda
    assert y.shape == (0, 3)
