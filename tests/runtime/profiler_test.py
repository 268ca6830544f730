import json
import random
import threading
import time

import pytest

from fatwood.profiler import profile, span


@pytest.fixture
def events(tmp_path):
    def read(recording):
        recording.export(tmp_path / "trace.json")
        return json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    return read


def test_times_agree_with_python(events):
    before = time.perf_counter()
    with profile() as recording, span("outer"), span("inner"):
        time.sleep(0.02)
    elapsed_us = (time.perf_counter() - before) * 1e6
    inner, outer = events(recording)
    assert (inner["name"], outer["name"]) == ("inner", "outer")
    assert 20_000 <= inner["dur"] <= outer["dur"] <= elapsed_us
    assert outer["ts"] <= inner["ts"]


def test_summary_counts_calls_and_puts_the_longest_first():
    @span("quick")
    def quick():
        return 7

    with profile() as recording, span("whole"):
        assert [quick() for _ in range(3)] == [7, 7, 7]
    rows = [line.split()[:2] for line in recording.summary().splitlines()]
    assert rows == [["span", "calls"], ["whole", "1"], ["quick", "3"]]


def test_all_threads_are_recorded(events):
    def work():
        for _ in range(100):
            with span(str(threading.get_native_id())):
                pass

    with profile() as recording:
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    recorded = events(recording)
    assert len(recorded) == 400
    assert all(event["name"] == str(event["tid"]) for event in recorded)


def test_any_name_stays_text(events):
    rng = random.Random(0)
    names = ["".join(rng.choices('a"\\\n\0\x1b é名%{}', k=rng.randrange(12))) for _ in range(200)]
    with profile() as recording:
        for name in names:
            with span(name):
                pass
    assert [event["name"] for event in events(recording)] == names
    assert len(recording.summary().splitlines()) == len(set(names)) + 1


def test_an_exception_ends_the_span_and_the_profile(events):
    with pytest.raises(KeyError), profile() as recording, span("failing"):
        raise KeyError
    with span("outside"):
        pass
    with profile() as later:
        pass
    assert [event["name"] for event in events(recording)] == ["failing"]
    assert events(later) == []


def test_misuse_is_explained(tmp_path):
    with profile() as recording:
        with pytest.raises(RuntimeError, match="already running"), profile():
            pass
        with pytest.raises(RuntimeError, match="has not ended"):
            recording.summary()
    with pytest.raises(ValueError, match="cpu, cuda, nvtx"), profile("gpu"):
        pass
    with pytest.raises(ValueError, match=r"ending in \.json"):
        recording.export(tmp_path / "trace.txt")
    with pytest.raises(TypeError, match="must be a str"), span(3):
        pass
