"""The CUDA library's launches, events, ranges and collectives, with no GPU."""

import ctypes
import os

import pytest

os.environ["NVTX_INJECTION64_PATH"] = os.path.abspath(os.environ["RECORDER"])
ctypes.CDLL(os.environ["NVTX_INJECTION64_PATH"], mode=ctypes.RTLD_GLOBAL)

import torch  # noqa: E402
from torch.optim.adamw import adamw  # noqa: E402

import fatwood  # noqa: E402
from fatwood import distributed as fd  # noqa: E402
from fatwood.profiler import mark, profile, span  # noqa: E402
from tests.distributed import workloads  # noqa: E402
from tests.profiler.traces import trace_of  # noqa: E402

recorder = torch.ops.recorder
STREAM = 4096


def calls():
    return recorder.take_log().splitlines()


def on_gpu(tensors, index=0):
    return [recorder.as_cuda(tensor, index) for tensor in tensors]


@pytest.fixture(autouse=True)
def side_stream():
    recorder.use_device(0)
    recorder.set_backlog(0.0)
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


def test_device_times_are_on_the_hosts_clock_and_are_waited_for_only_at_the_end():
    recorder.set_backlog(500.0)
    with profile("cuda") as recording:
        with span("outer"):
            torch.empty(1)
        assert recording.totals()["outer"].device_ns is None
    assert [call for call in calls() if call != "create timing=1"] == [
        f"record stream={STREAM}"
    ] * 4
    trace = trace_of(recording)
    (host,), (device,) = (trace.named("outer", kind) for kind in ("span", "device"))
    assert device.start - host.start == pytest.approx(500e6, rel=0.2)
    assert device.track == f"cuda:0 stream {STREAM}"
    assert trace.named("aten::empty", "device")[0].parent is device
    assert recording.totals()["outer"].device_ns == device.end - device.start
    assert recording.summary().splitlines()[0].endswith("device")


def test_events_are_used_again_and_device_totals_stay_exact():
    recorder.set_backlog(20.0)
    with profile("cuda", capacity=10, record_ops=False) as recording:
        for _ in range(30_000):
            with span("step"):
                pass
    assert calls().count("create timing=1") < 2 * 4096 + 200
    totals = recording.totals()["step"]
    assert totals.device_ns >= 0.99 * totals.total_ns > 0
    assert len(trace_of(recording).named("step", "device")) == 10


def test_what_cannot_be_timed_is_reported_and_still_counted():
    with profile("cuda", record_ops=False) as recording:
        with (
            pytest.raises(RuntimeError, match="began on cuda:0 and ended on cuda:1"),
            span("moved"),
        ):
            recorder.use_device(1)
        with span("second device"):
            pass
        recorder.set_capturing(True)
        with span("captured"):
            recorder.set_capturing(False)
    timed = {name: totals.device_ns is not None for name, totals in recording.totals().items()}
    assert timed == {"moved": False, "second device": True, "captured": False}
    assert trace_of(recording).named("second device", "device")[0].track.startswith("cuda:1")
    assert "1 timings were lost: A span began on cuda:0" in recording.summary()

    with profile("cuda", record_ops=False) as recording:
        with span("crashed"):
            pass
        recorder.fail_next_call()
    assert "1 timings were lost: CUDA error: an illegal memory access" in recording.summary()


def test_the_mode_cannot_change():
    with profile("nvtx"), pytest.raises(RuntimeError, match="cannot change to cuda"):
        profile("cuda").start()


def test_nvtx_ranges_are_those_of_the_trace_in_order():
    weight = torch.ones(3, 3, requires_grad=True)
    with profile("nvtx") as recording, span("step"):
        loss = (weight @ weight).sum()
        mark("half way")
        loss.backward()
    stack, paths = [], []
    for call in calls():
        action, _, name = call.partition(" ")
        if action == "pop":
            stack.pop()
        else:
            paths.append((*stack, name))
            stack += [name] * (action == "push")
    assert stack == []
    assert paths == [each.path for each in trace_of(recording).slices]
    assert ("step", "aten::matmul", "aten::mm") in paths


def test_nvtx_ranges_balance_when_spans_cross_or_outlive_the_profile():
    first, second = span("first"), span("second")
    with profile("nvtx"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert calls() == ["push first", "push second", "pop", "pop"]


def test_each_micro_batch_of_a_pipeline_is_an_nvtx_range(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model, [batch] = workloads.workload("mlp", 1)
    workloads.generate(tmp_path, model, batch[0])
    plan = fd.pipeline(tmp_path, batch, fd.placement("cpu", [0]), 2)
    trainer = fd.Trainer(plan, tmp_path / "checkpoint")
    with profile("nvtx"):
        trainer.step(*batch)
    assert [call for call in calls() if call.startswith("push stage")] == [
        f"push stage 0 {phase} {micro}" for micro in (0, 1) for phase in ("forward", "backward")
    ]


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
    assert calls() == ["close comm=77 gil=0"]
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


def test_transfers_among_the_gpus_of_one_process():
    first, second, total = (torch.ones(3) for _ in range(3))
    a, b = first.data_ptr(), second.data_ptr()
    tensors = on_gpu([first], 1) + on_gpu([second], 0)
    recorder.use_stream(2 * STREAM, 1)
    ends = [f"comm=101 stream={2 * STREAM}", f"comm=100 stream={STREAM}"]

    recorder.broadcast(tensors)
    assert calls() == [
        "init rank=0 device=1",
        "init rank=1 device=0",
        "group",
        f"broadcast {a} {a} count=12 type=1 root=0 {ends[0]}",
        f"broadcast {b} {b} count=12 type=1 root=0 {ends[1]}",
        "end",
    ]
    recorder.reduce(tensors, *on_gpu([total], 0))
    assert calls() == [
        "group",
        f"sum {a} 0 count=3 type=7 root=1 {ends[0]}",
        f"sum {b} {total.data_ptr()} count=3 type=7 root=1 {ends[1]}",
        "end",
    ]
    recorder.fail_next_call()
    with pytest.raises(RuntimeError, match="ncclBroadcast failed: unhandled system error"):
        recorder.broadcast(tensors)
    assert calls() == ["group", "end"]


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("div(x0, c0); float32(v0)", "a * R(1 / c0)"),
        ("double: to_float32(c0); div(x0, v0); float32(v1)", "a * R(float(1 / c0))"),
        ("div(c0, x0); float32(v0)", "a / b"),
    ],
)
def test_a_kernel_divides_by_a_number_through_its_inverse_as_torchs_does(
    code, text, monkeypatch, tmp_path
):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path))
    source, *_ = torch.ops.fatwood._source_file([torch.ones(2)], [49.0], code)
    assert f"] = {text}; }}" in source
    assert torch.ops.fatwood._compile_to_file([torch.ones(2)], code, 80).numel()
