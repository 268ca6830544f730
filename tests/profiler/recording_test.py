"""What is recorded, and what the totals say of it."""

import asyncio
import collections
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from fatwood.profiler import mark, profile, span
from tests import models
from tests.profiler.traces import read, trace_of


def calls(recording):
    return {name: totals.calls for name, totals in recording.totals().items()}


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_times_agree_with_python():
    before = time.time_ns()
    with profile() as recording, span("outer"):
        time.sleep(0.01)
        with span("inner"):
            first = time.time_ns()
            time.sleep(0.02)
            last = time.time_ns()
    after = time.time_ns()
    outer, inner = trace_of(recording).slices
    slack = 20_000  # The wall clock may be steered meanwhile.
    assert before - slack <= outer.start <= inner.start <= first + slack
    assert last - slack <= inner.end <= outer.end <= after + slack
    totals = recording.totals()
    assert totals["inner"].total_ns == pytest.approx(inner.end - inner.start, abs=2)
    assert totals["outer"].self_ns + totals["inner"].total_ns == pytest.approx(
        totals["outer"].total_ns, abs=2
    )


def test_a_resnet_step_has_the_ops_that_torchs_profiler_sees_beside_it():
    model = models.resnet18()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    images, labels = torch.randn(2, 3, 64, 64), torch.tensor([1, 2])
    with torch.autograd.profiler.profile() as theirs, profile() as ours:
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    # Their `function_events` fold an op that calls its namesake into one.
    expected = collections.Counter(event.name() for event in theirs.kineto_results.events())
    assert calls(ours) == expected
    assert expected["aten::conv2d"] == expected["ConvolutionBackward0"] == 20


def test_totals_match_brute_force_over_the_trace():
    model = models.Encoder()
    with profile() as recording:
        for length in range(1, 30):
            model(torch.zeros(2, length, dtype=torch.long)).sum().backward()
    durations, children = collections.defaultdict(list), collections.Counter()
    for each in trace_of(recording).slices:
        durations[each.name].append(each.end - each.start)
        children[each.parent and each.parent.name] += each.end - each.start
    assert recording.totals().keys() == durations.keys()
    for name, totals in recording.totals().items():
        times = sorted(durations[name])
        rounding = 20 * len(times)
        assert totals.calls == len(times)
        assert totals.total_ns == pytest.approx(sum(times), abs=rounding)
        assert totals.self_ns == pytest.approx(sum(times) - children[name], abs=rounding)
        assert totals.max_ns == pytest.approx(times[-1], abs=2)
        for percent, value in [(50, totals.p50_ns), (90, totals.p90_ns), (99, totals.p99_ns)]:
            exact = times[-(-percent * len(times) // 100) - 1]
            assert value == pytest.approx(exact, abs=exact / 16 + 2)


def test_a_full_ring_keeps_the_latest_and_the_totals_stay_exact():
    with profile(capacity=10) as recording:
        for index in range(1000):
            with span(f"step {index % 50}"):
                pass
    assert calls(recording) == {f"step {index}": 20 for index in range(50)}
    assert recording.overwritten == 990
    trace = trace_of(recording)
    assert [each.name for each in trace.slices] == [f"step {index}" for index in range(40, 50)]
    assert "990 older events were overwritten" in trace.labels[0]
    assert trace.labels[0] in recording.summary()


def test_names_past_the_limit_share_a_row():
    with profile() as recording:
        mark("x" * (17 << 20))
        for index in range(9000):
            mark(str(index))
        mark("0")
    counts = calls(recording)
    assert (len(counts), counts["0"], counts["(other names)"]) == (8192, 2, 1 + 9000 - 8191)
    assert "share one row" in recording.summary(limit=1)


def test_threads_that_come_and_go_are_recorded_and_share_memory():
    def work():
        with span("work"):
            torch.neg(torch.empty(1))
        return threading.get_native_id()

    def mapped_kb():
        return int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    with ThreadPoolExecutor(1) as older:
        older.submit(work).result()
        with profile(capacity=1 << 24) as recording:
            threads = [older.submit(work).result(), in_thread(work)]
            before = mapped_kb()
            threads += [in_thread(work) for _ in range(100)]
            # A ring is 640 MB. A thread may begin just before the one before has quite ended.
            assert mapped_kb() - before < 10 * 640_000
    negations = trace_of(recording).named("aten::neg")
    assert sorted(each.track for each in negations) == sorted(threads)
    assert {each.path for each in negations} == {("work", "aten::neg")}


def test_a_snapshot_while_running_shows_what_is_open():
    with profile() as recording, span("open"):
        mark("first")
        snapshot = recording.snapshot()
        mark("second")
        assert calls(recording) == {"first": 1, "second": 1}
    assert calls(snapshot) == {"first": 1}
    seen = [(each.path, each.args) for each in trace_of(snapshot).slices]
    assert seen == [(("open",), {"unfinished": True}), (("open", "first"), {})]


def test_a_signal_dumps_while_the_main_thread_waits(tmp_path):
    path = tmp_path / f"{os.getpid()}.json"
    arrived = []
    old = signal.signal(signal.SIGUSR1, lambda *_: arrived.append(True))

    def ask():
        os.kill(os.getpid(), signal.SIGUSR1)
        deadline = time.monotonic() + 30
        while not path.exists() and time.monotonic() < deadline:
            time.sleep(0.005)

    with profile(dump_path=tmp_path / "{pid}.json", dump_signal=signal.SIGUSR1), span("hang"):
        in_thread(ask)
    assert [(each.name, each.args) for each in read(path).slices] == [
        ("hang", {"unfinished": True})
    ]
    assert not arrived
    signal.raise_signal(signal.SIGUSR1)
    assert arrived
    signal.signal(signal.SIGUSR1, old)


def test_an_exception_dumps_and_ends_the_profile(tmp_path):
    path, matrix = tmp_path / "trace.json", torch.ones(2, 3)
    with profile(dump_path=path):
        pass
    assert not path.exists()
    with pytest.raises(RuntimeError, match="shapes"), profile(dump_path=path) as failed, span("a"):
        torch.mm(matrix, matrix)
    with span("outside"):
        torch.neg(matrix)
    assert [each.path for each in read(path).slices] == [("a",), ("a", "aten::mm")]
    assert calls(failed) == {"a": 1, "aten::mm": 1}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("own_profile", [False, True])
def test_the_child_of_a_fork_records_only_itself(tmp_path, own_profile):
    done = threading.Event()

    def churn():
        while not done.is_set():
            in_thread(lambda: mark("churn"))

    with profile() as recording, span("parent"):
        busy = threading.Thread(target=churn)
        busy.start()
        for _ in range(5):
            if (pid := os.fork()) == 0:
                try:
                    with profile() if own_profile else span("inherited") as own, span("child"):
                        torch.empty(1)
                    (own or recording).export(tmp_path / "child.json")
                finally:
                    os._exit(0)
            os.waitpid(pid, 0)
            child = read(tmp_path / "child.json")
            expected = (
                ["child", "aten::empty"] if own_profile else ["inherited", "child", "aten::empty"]
            )
            assert [each.name for each in child.slices] == expected
            assert {(each.pid, each.track) for each in child.slices} == {(pid, pid)}
        done.set()
        busy.join()
    assert calls(recording).keys() - {"churn"} == {"parent"}


def test_decorators_time_functions_coroutines_and_generators():
    @span("recursive")
    def countdown(n):
        """Its docstring."""
        return countdown(n - 1) if n else "done"

    @span("coroutine")
    async def nap():
        await asyncio.sleep(0.01)
        return 1

    @span("generator")
    def items():
        yield 1
        time.sleep(0.01)

    async def both():
        return await asyncio.gather(nap(), nap())

    with profile() as recording:
        assert (countdown(299), asyncio.run(both()), list(items())) == ("done", [1, 1], [1])
    assert countdown.__doc__ == "Its docstring."
    assert calls(recording) == {"recursive": 300, "coroutine": 2, "generator": 1}
    trace = trace_of(recording)
    assert max(len(each.path) for each in trace.slices) == 300
    assert all(each.end - each.start > 9e6 for each in trace.slices if each.name != "recursive")


def test_spans_may_cross_and_change_threads_and_outlive_profiles():
    first, second, stale = span("first"), span("second"), span("stale")
    with profile():
        stale.__enter__()
    with profile() as recording:
        stale.__exit__(None, None, None)
        first.__enter__()
        with second, second:
            in_thread(lambda: first.__exit__(None, None, None))
    assert calls(recording) == {"first": 1, "second": 2}
    tracks = {each.path: each.track for each in trace_of(recording).slices}
    assert tracks.keys() == {("first",), ("second",), ("second", "second")}
    assert tracks["first",] == threading.get_native_id()
    assert tracks["second",].endswith("overlapping")


def test_ops_can_be_left_out():
    with profile(record_ops=False) as recording, span("only"):
        torch.ones(1)
    assert calls(recording) == {"only": 1}


def test_the_summary():
    with profile() as recording, span("whole"):
        for _ in range(3):
            mark("<b>名\n")
    summary = recording.summary()
    head, whole, marks = summary.splitlines()
    assert head.split() == ["name", "calls", "total", "self", "p50", "p90", "p99", "max"]
    assert re.fullmatch(r"whole +1( +[\d.]+ [num]?s){6}", whole)
    assert marks.split()[:4] == ["<b>名\\n", "3", "0", "ns"]
    assert len(marks) + 1 == len(head)  # The wide character takes two columns.
    assert repr(summary) == summary
    assert "<code>&lt;b&gt;名\\n</code>" in summary._repr_html_()
    assert recording.summary(limit=1).endswith("1 more rows are not shown.")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "gpu"}, ValueError, "cpu, cuda, nvtx"),
        ({"capacity": 0}, ValueError, "from 1 to"),
        ({"capacity": -5}, ValueError, "from 1 to"),
        ({"capacity": 10**30}, ValueError, "from 1 to"),
        ({"record_ops": False, "record_shapes": True}, ValueError, "Record ops too"),
        ({"dump_signal": signal.SIGUSR1}, ValueError, "Give dump_path"),
        ({"dump_signal": signal.SIGKILL, "dump_path": "/tmp/unused"}, ValueError, "SIGUSR1"),
        ({"dump_path": "/no/such/folder/trace"}, FileNotFoundError, "/no/such/folder"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        profile(**options).start()
    with profile():
        pass


def test_misuse_is_explained():
    with pytest.raises(RuntimeError, match="has not started"):
        profile().summary()
    with profile() as recording:
        with pytest.raises(RuntimeError, match="already running"), profile():
            pass
        mark("still on")
    assert calls(recording) == {"still on": 1}
    with pytest.raises(RuntimeError, match="started already"):
        recording.start()
    for function in (span, mark):
        with pytest.raises(TypeError, match="must be a str"):
            function(3)
