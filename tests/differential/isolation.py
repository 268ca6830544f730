"""Runs checks in a forked process, so that a signal or a hang costs one check and no import."""

import contextlib
import multiprocessing
import signal
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from tests.differential.outcomes import Outcome, Result, failure

_FORK = multiprocessing.get_context("fork")
_is_in_eager = _FORK.RawValue("b", False)


@dataclass(frozen=True)
class Check:
    subject: str  # An op or an architecture.
    column: str
    run: Callable[[], Iterable[Result]]


@contextlib.contextmanager
def in_eager():
    """Some of torch's kernels trust their operands. If one dies here, Fatwood is not blamed."""
    _is_in_eager.value = True
    try:
        yield
    finally:
        _is_in_eager.value = False


def _work(checks, pipe):
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    warnings.simplefilter("ignore")
    for check in checks:
        try:
            for result in check.run():
                pipe.send(result)
        except Exception as error:
            pipe.send(failure(error, "capture"))
        pipe.send(None)


def _receive(pipe, worker, patience):
    """The results of one check, and whether the worker can go on."""
    results = []
    try:
        while pipe.poll(patience):
            if (result := pipe.recv()) is None:
                return results, True
            results.append(result)
        end = f"It gave no answer in {patience} s."
    except EOFError:
        worker.join()
        code = worker.exitcode
        end = f"It ended with {signal.Signals(-code).name if code < 0 else f'exit code {code}'}."
    if not _is_in_eager.value:
        results.append(Result(Outcome.crashed, "process", end))
    return results, False


def run(checks, patience):
    """Yields each check with its results. `patience` is the seconds that one result may take."""
    done = 0
    while done < len(checks):
        _is_in_eager.value = False
        pipe, workers_end = _FORK.Pipe(duplex=False)
        worker = _FORK.Process(target=_work, args=(checks[done:], workers_end))
        worker.start()
        workers_end.close()
        try:
            is_alive = True
            while is_alive and done < len(checks):
                results, is_alive = _receive(pipe, worker, patience)
                yield checks[done], results
                done += 1
        finally:
            worker.kill()
            worker.join()
            pipe.close()
