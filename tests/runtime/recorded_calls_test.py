"""The CUDA library's launches, events, ranges and collectives, with no GPU."""

import ctypes
import json
import os

import pytest

os.environ["NVTX_INJECTION64_PATH"] = os.path.abspath(os.environ["RECORDER"])
ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"], mode=ctypes.RTLD_GLOBAL)

import torch  # noqa: E402
from torch.optim.adamw import adamw  # noqa: E402

import fatwood  # noqa: E402
from fatwood.profiler import profile, span  # noqa: E402

recorder = torch.ops.recorder
STREAM = 4096


def calls():
    return recorder.take_log().splitlines()


def on_gpu(tensors, index=0):
    return [recorder.as_cuda(tensor, index) for tensor in tensors]


@pytest.fixture(autouse=True)
def side_stream():
    recorder.use_stream(STREAM, 0)
    calls()


@pytest.mark.parametrize("amsgrad", [False, True])
def test_the_kernel_body_matches_torch_on_every_thread_of_the_grid(amsgrad):
    torch.manual_seed(0)
    sizes = [1, 255, 256, 257, 0, 4095, 4096, 4097, 10_000] * 7
    dtypes = [torch.float32, torch.float64]
    theirs = [
        [torch.rand(size, dtype=dtypes[index % 2]) for index, size in enumerate(sizes)]
        for _ in range(5)
    ]
    ours = [[tensor.clone() for tensor in each] for each in theirs]
    steps = list(range(1, len(sizes) + 1))
    options = {"lr": 0.1, "eps": 1e-6, "weight_decay": 0.2, "maximize": False}

    *tensors, maxima = map(on_gpu, ours)
    fatwood.training.adamw_step(
        *tensors, steps, betas=(0.8, 0.9), max_exp_avg_sqs=maxima if amsgrad else (), **options
    )
    counters = [torch.tensor(step - 1.0) for step in steps]
    adamw(*theirs, counters, foreach=False, amsgrad=amsgrad, beta1=0.8, beta2=0.9, **options)

    torch.testing.assert_close(ours, theirs)
    blocks = [-(-size // 4096) for size in sizes if size]
    assert calls() == [
        f"launch blocks={sum(part)} device=0 stream={STREAM}" for part in (blocks[:48], blocks[48:])
    ]


def test_a_failed_launch_raises():
    memory = [[torch.ones(3)] for _ in range(4)]
    recorder.fail_next_call()
    with pytest.raises(RuntimeError, match="no kernel image"):
        fatwood.training.adamw_step(*map(on_gpu, memory), [1])


def test_spans_record_events_on_the_current_stream_and_wait_only_at_the_end(tmp_path):
    with profile("cuda") as recording:
        with span("outer"), span("inner"):
            pass
        assert calls() == ["create timing=1", f"record stream={STREAM}"] * 4
    assert sorted(calls()) == ["destroy"] * 4 + ["synchronize"] * 4
    recording.export(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {e["name"]: e["args"]["device_ms"] for e in events} == {"inner": 1, "outer": 3}
    assert "device ms" in recording.summary()


def test_spans_become_nvtx_ranges():
    with profile("nvtx"), span("outer"), span("inner"):
        pass
    assert calls() == ["push outer", "push inner", "pop", "pop"]


def test_all_reduce():
    # The numbers are those of ncclDataType_t and ncclRedOp_t.
    cases = [
        (torch.float32, 7, "sum", 0),
        (torch.int64, 4, "max", 2),
        (torch.bfloat16, 9, "mean", 4),
    ]
    with fatwood.nccl.Communicator(fatwood.nccl.unique_id(), 2, 3, 0) as communicator:
        assert calls() == ["init rank=2 size=3 device=0 id=42"]
        for dtype, type_number, op, op_number in cases:
            tensor = torch.ones(2, 3, dtype=dtype)
            communicator.all_reduce(*on_gpu([tensor]), op)
            assert calls() == [
                f"all_reduce {tensor.data_ptr()} {tensor.data_ptr()} count=6 type={type_number} "
                f"op={op_number} comm=77 stream={STREAM}"
            ]
    assert calls() == ["close comm=77"]
    with pytest.raises(RuntimeError, match="closed"):
        communicator.all_reduce(tensor)


def test_all_reduce_refuses_what_nccl_would_get_wrong():
    matrix, flags = torch.ones(2, 3), torch.ones(2, dtype=torch.bool)
    with fatwood.nccl.Communicator(fatwood.nccl.unique_id(), 0, 1, 0) as communicator:
        calls()
        for tensor, error, message in [
            (matrix, ValueError, "is on cpu"),
            (*on_gpu([matrix], 1), ValueError, "is on cuda:1"),
            (*on_gpu([matrix.t()]), ValueError, "not contiguous"),
            (*on_gpu([flags]), TypeError, "cannot reduce Bool"),
        ]:
            with pytest.raises(error, match=message):
                communicator.all_reduce(tensor)
        assert calls() == []
        recorder.fail_next_call()
        with pytest.raises(RuntimeError, match="ncclAllReduce failed: unhandled system error"):
            communicator.all_reduce(*on_gpu([matrix]))
    with pytest.raises(ValueError, match="no cuda:2"):
        fatwood.nccl.Communicator(fatwood.nccl.unique_id(), 0, 1, 2)
