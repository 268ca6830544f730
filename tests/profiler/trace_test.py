"""Both formats of trace, and merging them."""

import codecs
import os
import random
import threading
import time

import pytest
import torch

import fatwood
from fatwood.profiler import mark, merge, profile, span
from tests.profiler.traces import read, trace_of

pytestmark = pytest.mark.parametrize("suffix", [".pftrace", ".JSON"])


def test_random_trees_keep_their_nesting(suffix):
    rng = random.Random(0)
    expected = []

    def grow(path):
        name = f"n{rng.randrange(20)}"
        expected.append((*path, name))
        with span(name):
            time.sleep(0)  # So that no span is shorter than the clock's step.
            for _ in range(rng.randrange(4) if len(path) < 6 else 0):
                grow((*path, name))

    with profile() as recording:
        for _ in range(40):
            grow(())
    trace = trace_of(recording, suffix)
    assert [each.path for each in trace.slices] == expected
    assert {(s.pid, s.track) for s in trace.slices} == {(os.getpid(), threading.get_native_id())}


def test_backward_ops_link_to_their_forward_ops_across_threads(suffix):
    weight = torch.ones(3, 3, requires_grad=True)
    results = []
    # Each new thread counts from zero, so these two have the same sequence numbers.
    forwards = [lambda: weight.sin().sum(), lambda: weight.exp().sum()]
    with profile() as recording:
        for forward in forwards:
            thread = threading.Thread(target=lambda f=forward: results.append(f()))
            thread.start()
            thread.join()
        results.append(torch.nn.functional.linear(torch.ones(2, 3), weight).sum())
        torch.autograd.backward(results)
    flows = {}
    for each in trace_of(recording, suffix).slices:
        if each.flow:
            flows.setdefault(each.flow, {})[each.kind] = each
    assert all(f["op"].args["sequence"] == f["backward"].args["sequence"] for f in flows.values())
    assert sorted((f["op"].name, f["backward"].name) for f in flows.values()) == [
        ("aten::exp", "ExpBackward0"),
        ("aten::mm", "MmBackward0"),
        ("aten::sin", "SinBackward0"),
        *[("aten::sum", "SumBackward0")] * 3,
        ("aten::t", "TBackward0"),
    ]


def test_shapes(suffix):
    a, b = torch.ones(2, 3), torch.ones(5, 3)
    with profile(record_shapes=True, capacity=200) as recording:
        for _ in range(500):
            torch.cat([a, b], 0)
        torch._foreach_neg([a] * 100)
        torch.add(a, 1)
    trace = trace_of(recording, suffix)
    assert trace.named("aten::add")[0].args["shapes"] == [[2, 3], [], []]
    with profile(record_shapes=True) as recording:
        torch.cat([a, b], 0)
        torch._foreach_neg([a] * 100)
    trace = trace_of(recording, suffix)
    assert trace.named("aten::cat")[0].args["shapes"] == [[[2, 3], [5, 3]], []]
    assert trace.named("aten::_foreach_neg")[0].args["shapes"] == [[]]


def test_any_name_stays_text(suffix):
    rng = random.Random(0)
    alphabet = 'a"\\\n\r\0\x1b\x85\u2028\u202e é名😀%{}<'
    names = ["".join(rng.choices(alphabet, k=rng.randrange(12))) for _ in range(300)]
    names.append('"long"' * 200_000)
    with profile() as recording:
        for name in [*names, "lone \ud800"]:
            mark(name)
    assert [each.name for each in trace_of(recording, suffix).slices] == [*names, "lone \\ud800"]
    lines = recording.summary().splitlines()
    assert len(lines) == len(set(names)) + 2
    assert all(line.isprintable() and len(line) < 150 for line in lines)


def test_a_failed_export_says_why_and_loses_nothing(suffix, tmp_path):
    with profile() as recording:
        mark("kept")
    with pytest.raises(FileNotFoundError, match="missing"):
        recording.export(tmp_path / "missing" / f"trace{suffix}")
    with pytest.raises(ValueError, match="not compressed"):
        recording.export(tmp_path / f"trace{suffix}.gz")
    assert list(tmp_path.iterdir()) == []
    assert trace_of(recording, suffix).named("kept")


@pytest.fixture
def ranks(suffix, tmp_path, monkeypatch):
    """Three traces with one pid, as from containers."""
    paths = [tmp_path / f"{rank}{suffix}" for rank in range(3)]
    for rank, path in enumerate(paths):
        monkeypatch.setenv("RANK", str(rank))
        with profile() as recording, span(f"step of {rank}"):
            torch.ones(1, requires_grad=True).neg().backward()
        recording.export(path)
    return paths


def test_ranks_merge_into_one_timeline(suffix, ranks, tmp_path):
    merge(ranks[:2], tmp_path / f"two{suffix}")
    merge([ranks[2], tmp_path / f"two{suffix}"], tmp_path / f"all{suffix}")

    def facts(trace):
        return [(trace.processes[s.pid], s.path, s.start, s.end, s.flow) for s in trace.slices]

    merged = read(tmp_path / f"all{suffix}")
    assert sorted(merged.processes.values()) == ["rank 0", "rank 1", "rank 2"]
    assert facts(merged) == [fact for rank in (2, 0, 1) for fact in facts(read(ranks[rank]))]
    assert len({each.flow for each in merged.slices} - {None}) == 3


def test_merging_refuses_bad_files_and_keeps_the_old_output(suffix, ranks, tmp_path):
    output, good = tmp_path / f"all{suffix}", ranks[0].read_bytes()
    output.write_text("old")
    for bad in (b"", good[:-3], b"[1]", b"[" * 100_000, b"\xff" * 50):
        ranks[0].write_bytes(bad)
        with pytest.raises(fatwood.FormatError, match=f"0{suffix}"):
            merge(ranks, output)
    with pytest.raises(ValueError, match="same suffix"):
        merge([ranks[1]], tmp_path / ("x.json" if suffix == ".pftrace" else "x.pftrace"))
    assert output.read_text() == "old"

    rng = random.Random(0)
    for _ in range(300):
        damaged = bytearray(good)
        damaged[rng.randrange(len(good))] ^= 1 << rng.randrange(8)
        ranks[0].write_bytes(damaged)
        output.unlink(missing_ok=True)
        try:
            merge(ranks, output)
        except fatwood.FormatError:
            assert not output.exists()
    if suffix == ".JSON":
        ranks[0].write_bytes(codecs.BOM_UTF8 + good.replace(b"\n", b"\r\n"))
        merge(ranks, output)
        assert read(output).named("step of 0")
