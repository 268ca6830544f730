"""Solves a problem as a mixed-integer program, with HiGHS.

HiGHS gets every option if it can cope with them. Otherwise it gets a shortlist from the relaxation,
whose bound then tells how much better any plan could be.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fatwood.distributed._planning.problem import Allowed, Picks, Problem, simplify, unrestricted
from fatwood.distributed._planning.relaxation import Relaxation

_MOST_VARIABLES = 20_000
_TOTAL = 1e4  # What times are scaled to, far above HiGHS's tolerances.


@dataclass(frozen=True)
class Solution:
    picks: list[int]
    bound: float  # No picks within the limit take less time.
    baselines: dict[str, list[int]]


def _highs() -> Any:
    try:
        import highspy
    except ImportError:
        raise ModuleNotFoundError(
            "Planning needs HiGHS. Install `fatwood[distributed]`, or in Bazel depend on "
            "@fatwood//libs:py_extra."
        ) from None
    return highspy


def _solve_exactly(
    problem: Problem, limit: float, start: Picks, seconds: float, gap: float
) -> tuple[list[int], float]:
    """A binary variable picks each option. One for each pair on a link makes its cost linear."""
    if all(len(each) == 1 for each in problem.times):  # As on one rank.
        return list(start), problem.time(start)
    highspy = _highs()
    sizes = [len(each) for each in problem.times] + [each.size for each in problem.links.values()]
    ends = np.cumsum([0, *sizes])
    columns = [np.arange(a, b) for a, b in itertools.pairwise(ends)]
    count, binaries = len(problem.times), ends[len(problem.times)]
    # A row has its columns, their weights, and the least and the most that they may add up to.
    rows: list[tuple[Any, Any, float, float]]
    rows = [(each, np.ones(len(each)), 1.0, 1.0) for each in columns[:count]]
    first = np.zeros(ends[-1])
    first[ends[:count] + start] = 1
    for ((a, b), link), flat in zip(problem.links.items(), columns[count:], strict=True):
        pairs = flat.reshape(link.shape)
        first[pairs[start[a], start[b]]] = 1
        for choice, lines in (a, pairs), (b, pairs.T):
            weights = np.append(np.ones(len(lines[0])), -1)
            rows += [
                (each, weights, 0.0, 0.0) for each in np.column_stack([lines, columns[choice]])
            ]
    if limit < math.inf:
        rows.append((np.arange(binaries), np.concatenate(problem.memories), -math.inf, limit))
    scale = _TOTAL / (problem.time(start) or 1)

    model = highspy.HighsLp()
    model.num_col_, model.num_row_ = len(first), len(rows)
    every = [*problem.times, *(each.ravel() for each in problem.links.values())]
    model.col_cost_ = scale * np.concatenate(every)
    model.col_lower_, model.col_upper_ = np.zeros(len(first)), np.ones(len(first))
    kinds = highspy.HighsVarType
    model.integrality_ = [kinds.kInteger] * binaries + [kinds.kContinuous] * (len(first) - binaries)
    indices, weights_by_row, model.row_lower_, model.row_upper_ = zip(*rows, strict=True)
    model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    model.a_matrix_.start_ = np.cumsum([0, *map(len, indices)])
    model.a_matrix_.index_ = np.concatenate(indices)
    model.a_matrix_.value_ = np.concatenate(weights_by_row)

    solver = highspy.Highs()
    for name, value in {"output_flag": False, "time_limit": seconds, "mip_rel_gap": gap}.items():
        solver.setOptionValue(name, value)
    solver.passModel(model)
    solver.setSolution(len(first), np.arange(len(first), dtype=np.int32), first)
    if solver.run() == highspy.HighsStatus.kError:
        raise RuntimeError(
            f"HiGHS failed: {solver.getModelStatus()}. Check the costs for extremes."
        )
    found = np.array(solver.getSolution().col_value)
    picks = [int(found[each].argmax()) for each in columns[:count]]
    # Its tolerance may let a plan pass the limit by a few bytes.
    is_better = problem.memory(picks) <= limit and problem.time(picks) <= problem.time(start)
    return picks if is_better else list(start), solver.getInfo().mip_dual_bound / scale


def best_among(problem: Problem, allowed: Allowed) -> list[int]:
    """Whatever its memory."""
    restricted = problem.restricted(allowed)
    simple, _, expand = simplify(restricted.without_memory(range(len(problem.times))), ())
    return unrestricted(expand(Relaxation(simple).solve(0)[0]), allowed)


def smallest(problem: Problem) -> list[int]:
    """Good picks among those with the least memory. They depend on no time limit."""
    allowed = {i: np.flatnonzero(x == x.min()).tolist() for i, x in enumerate(problem.memories)}
    return best_among(problem, allowed)


def _price_memory(
    problem: Problem, limit: float, relax: Callable[[float], tuple[list[int], float]]
) -> tuple[list[list[int]], float]:
    """Picks at prices of memory near the lowest that meets the limit, and a bound on the time."""
    picks, bound = relax(0)
    found = [picks]
    if problem.memory(picks) <= limit:
        return found, bound
    low, high, price = 0.0, math.inf, problem.time(picks) / problem.memory(picks) / 4
    for _ in range(9):
        picks, priced = relax(price)
        found.append(picks)
        bound = max(bound, priced - price * limit)
        low, high = (low, price) if problem.memory(picks) <= limit else (price, high)
        price = price * 6 if high == math.inf else math.sqrt(low * high) or high / 6
    return found, bound


def _shortlist(problem: Problem, known: list[list[int]], beliefs: list[Any]) -> list[list[int]]:
    """The options in `known`, and as many of those that look best as HiGHS can take."""
    ranked = [np.argsort(each, kind="stable").tolist() for each in beliefs]
    for count in range(max(map(len, ranked)), -1, -1):
        options = [sorted({*own[:count], *(x[i] for x in known)}) for i, own in enumerate(ranked)]
        if sum(len(options[a]) * len(options[b]) for a, b in problem.links) <= _MOST_VARIABLES:
            break
    return options


def solve(
    whole: Problem, limit: float, seconds: float, baselines: Mapping[str, Allowed]
) -> Solution:
    """The limit is at least the least memory. No baseline within it is faster than the result."""
    kept = {choice for allowed in baselines.values() for choice in allowed}
    if limit == math.inf:
        whole = whole.without_memory(range(len(whole.times)))
    problem, left, expand = simplify(whole, kept)
    compared = {
        name: best_among(problem, {i: allowed[old] for i, old in enumerate(left) if old in allowed})
        for name, allowed in baselines.items()
    }
    relaxation = Relaxation(problem)
    found, bound = _price_memory(problem, limit, relaxation.solve)
    fitting = [each for each in [*found, *compared.values()] if problem.memory(each) <= limit]
    start = min(fitting or [smallest(problem)], key=problem.time)
    if problem.time(start) <= bound * (1 + 1e-9):
        return Solution(expand(start), bound, {name: expand(x) for name, x in compared.items()})
    # The nearest on the other side of the limit, so that HiGHS can mix the two.
    over = sorted((each for each in found if problem.memory(each) > limit), key=problem.memory)

    options = _shortlist(problem, [start, *over[:1]], relaxation.beliefs())
    is_complete = list(map(len, options)) == list(map(len, problem.times))
    picks, proven = _solve_exactly(
        problem.restricted(dict(enumerate(options))),
        limit,
        [each.index(pick) for each, pick in zip(options, start, strict=True)],
        seconds,
        0.0 if is_complete else 1e-3,
    )
    return Solution(
        expand([each[pick] for each, pick in zip(options, picks, strict=True)]),
        max(bound, proven) if is_complete else bound,
        {name: expand(each) for name, each in compared.items()},
    )
