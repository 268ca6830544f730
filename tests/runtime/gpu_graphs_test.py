"""CUDA graphs, the C API's streams and fused division on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fatwood
from tests import models
from tests.runtime.clients import CProgram, check_refusals, replaying

pytestmark = pytest.mark.gpu
BUSY_CYCLES = 500_000_000


def replays_in(work):
    with fatwood.profiler.profile() as profile:
        work()
    return profile.totals()["replay"].calls if "replay" in profile.totals() else 0


def check(program, model, rows, times=1, width=512):
    for _ in range(times):
        x = torch.randn(rows, width, device="cuda")
        torch.testing.assert_close(program(x), model(x), atol=1e-3, rtol=1e-3)


@pytest.fixture
def model():
    return models.mlp(512, 2048, 16).cuda().requires_grad_(False)


@pytest.fixture
def program(model, tmp_path):
    return replaying(model, torch.ones(2, 512).cuda(), tmp_path / "model.fw")


def test_a_thread_that_is_new_to_cublas_captures(program, model):
    check(program, model, 8)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(program, torch.ones(8, 512).cuda()).result()
    assert replays_in(lambda: check(program, model, 8)) == 1


def test_a_graph_outlives_the_eviction_of_many_others(program, model, tmp_path):
    check(program, model, 8, times=2)
    other = fatwood.load(tmp_path / "model.fw", "cuda", cuda_graph=True)
    for rows in range(2, 80):
        check(other, model, rows, times=2)
        assert replays_in(lambda: check(program, model, 8)) == 1


@pytest.fixture
def one_gigabyte():
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**30) / total)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize(("returns_all", "replays"), [(False, 2), (True, 0)])
def test_a_capture_with_little_memory(returns_all, replays, one_gigabyte, tmp_path):
    """The cache's 700 MB are freed for the graph. A result that large leaves no room for one."""

    def wide(x):
        repeated = x.repeat(1, 700 * 2**20 // 8)
        return repeated if returns_all else repeated.amax(1)

    x = torch.ones(2, 1).cuda()
    program = replaying(models.Function(wide), x, tmp_path / "model.fw")
    assert replays_in(lambda: [program(x + i).max().item() for i in range(4)]) == replays
    assert program(x * 7).min() == 7


def test_random_numbers_are_drawn_after_a_capture_fails(tmp_path):
    model, x = models.Function(torch.linalg.inv), torch.eye(3).repeat(2, 1, 1).cuda()
    program = replaying(model, x, tmp_path / "model.fw")  # Checking for singularity synchronises.
    for scale in range(1, 5):
        torch.testing.assert_close(program(x * scale), x / scale)
    assert torch.rand(100, device="cuda").std() > 0


def test_calls_on_two_streams_do_not_overlap(program, model):
    check(program, model, 8, times=3)
    inputs, outputs = torch.randn(2, 8, 512, device="cuda"), []
    torch.cuda.synchronize()
    for x, cycles in zip(inputs, [BUSY_CYCLES, BUSY_CYCLES - 1000], strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(cycles)
            outputs.append(program(x))
    torch.cuda.synchronize()
    torch.testing.assert_close(torch.stack(outputs), model(inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("view", [lambda x: x[:, 1:], lambda x: x[:1, 1:].expand(8, -1)])
def test_inputs_with_gaps_or_repeats_replay(program, model, view):
    inputs = list(map(view, torch.randn(4, 8, 513, device="cuda")))
    outputs = []
    assert replays_in(lambda: outputs.extend(map(program, inputs))) == 2
    torch.testing.assert_close(outputs, list(map(model, inputs)), atol=1e-3, rtol=1e-3)


def test_work_on_the_host_is_refused(tmp_path):
    check_refusals(tmp_path / "model.fw")


def test_adamw_refuses_to_be_captured():
    weights = [torch.ones(3, device="cuda") for _ in range(2)]
    ours, theirs = fatwood.optim.AdamW(weights[:1]), torch.optim.AdamW(weights[1:])
    for weight in weights:
        weight.grad = torch.arange(3.0, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        weights[0].clone()  # Torch warns of an empty graph.
        with pytest.raises(RuntimeError, match="cannot be part of a CUDA graph"):
            ours.step()
    ours.step()
    theirs.step()
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize("names_it", [False, True])
def test_the_c_api_reads_an_input_after_it_is_written(program, model, names_it, tmp_path):
    client, stream = CProgram(tmp_path / "model.fw"), torch.cuda.Stream()
    x = torch.zeros(8, 512, device="cuda")
    client(x)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(1)
    y = client(x, stream.cuda_stream if names_it else None)
    torch.testing.assert_close(y, model(torch.ones_like(x)), atol=1e-3, rtol=1e-3)


def test_an_empty_device_tensor_crosses_as_dlpack(program, tmp_path):
    y = CProgram(tmp_path / "model.fw")(torch.empty(0, 512, device="cuda"))
    assert y.is_cuda
    assert y.shape == (0, 16)


@pytest.mark.parametrize("mode", [None, "floor", "trunc"])
def test_a_fused_division_rounds_as_torchs_does(mode, tmp_path):
    model = models.Function(lambda x: torch.div(x + 1, 49, rounding_mode=mode) * 2)
    x = torch.arange(-5000.0, 5000, device="cuda")
    fatwood.export(model, x).save(tmp_path / "model.fw")
    program = fatwood.load(tmp_path / "model.fw", "cuda")
    assert "fatwood::fused" in str(program)
    assert torch.equal(program(x), model(x))
