"""The cuda and nvtx modes on a real GPU."""

import time

import pytest
import torch

from fatwood.profiler import profile, span
from tests import models
from tests.profiler.traces import trace_of

pytestmark = pytest.mark.gpu


def test_spans_time_the_current_stream_as_torchs_events_do():
    matrix = torch.randn(4096, 4096, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), profile("cuda") as recording:
        matrix @ matrix
        start.record()
        with span("products"):
            for _ in range(20):
                matrix @ matrix
        end.record()
    end.synchronize()
    totals = recording.totals()["products"]
    assert totals.device_ns == pytest.approx(start.elapsed_time(end) * 1e6, rel=0.02)
    assert totals.total_ns < totals.device_ns / 2, "the host waited for the device"
    (products,) = trace_of(recording).named("products", "device")
    assert products.track == f"cuda:0 stream {stream.stream_id}"


def test_the_devices_clock_stays_aligned_to_the_hosts():
    torch.cuda._sleep(1)
    with profile("cuda") as recording:
        for _ in range(30):
            with span("wait"):
                with span("kernel"):
                    torch.cuda._sleep(1_000_000)
                torch.cuda.synchronize()
            time.sleep(0.05)
    trace = trace_of(recording)
    # A kernel runs between its launch and the end of the wait for it.
    pairs = list(zip(trace.named("wait", "span"), trace.named("kernel", "device"), strict=True))
    assert len(pairs) == 30
    for host, device in pairs:
        assert host.start - 30_000 <= device.start < device.end <= host.end + 30_000


def test_training_has_device_time_for_every_op_and_one_track():
    model = models.resnet18().cuda()
    images = torch.randn(8, 3, 64, 64, device="cuda")
    with profile("cuda") as recording:
        for _ in range(20):
            with span("step"):
                model(images).sum().backward()
    trace = trace_of(recording)
    timed = [each for each in trace.slices if each.kind == "device"]
    assert len(timed) == sum(totals.calls for totals in recording.totals().values()) > 3 * 4096
    assert {each.track for each in timed} == {"cuda:0 stream 0"}
    assert {each.path[0] for each in trace.named("ConvolutionBackward0", "device")} == {"step"}
    assert trace.labels == []


@pytest.mark.parametrize("mode", ["cuda", "nvtx"])
def test_a_graph_can_be_captured_meanwhile(mode):
    value, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with profile(mode) as recording:
        value.neg()
        with torch.cuda.graph(graph), span("captured"):
            value.add_(1)
            recording.summary()
        with span("replay"):
            graph.replay()
    assert value.tolist() == [1] * 4
    assert recording.totals()["captured"].device_ns is None
    assert (recording.totals()["replay"].device_ns is None) == (mode == "nvtx")
    assert "lost" not in recording.summary()
