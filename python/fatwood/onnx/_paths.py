"""One way through a model: what its branches and loops do, and for which inputs that holds."""

import collections
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fatwood._capture import modes, suppositions, symbolic
from fatwood._capture.errors import CaptureError
from fatwood.onnx import _values

_USUAL_COUNT = 64  # Supposed of a size that is found as the model runs, such as a count of boxes.
_MAX_QUESTIONS = 32  # For one node.


@dataclass(frozen=True)
class Choice:
    """The elements that a value is taken to have, and others that are worth a graph."""

    taken: list[Any]
    others: list[list[Any]]
    is_branch: bool


def _options(dtype: torch.dtype, count: int) -> list[list[Any]]:
    """False comes first, since that ends a loop."""
    if dtype == torch.bool:
        return [[False] * count, [True] * count]
    if dtype.is_floating_point:
        return [[1.0] * count]
    return [[n] for n in (1, 0, *range(2, 9))] if count == 1 else [list(range(count))]


def _sizes_in(values: Sequence[Any]) -> list[Any]:
    return [size for value in values if isinstance(value, Tensor) for size in value.shape]


class Path:
    """A run on real tensors notes what it sees. A trace follows that, or `wanted`, or else guesses.

    Each thing that a trace takes as given becomes a guard. With `may_guess` off, it fails instead.
    """

    def __init__(
        self, wanted: Sequence[list[Any]] = (), real: "Path | None" = None, may_guess: bool = True
    ) -> None:
        self.wanted, self._real, self._may_guess = list(wanted), real, may_guess
        self.inputs_read: set[str] = set()  # Those whose elements a node has taken as numbers.
        self.start({})

    def start(self, inputs: Mapping[str, Any]) -> None:
        self.choices: list[Choice] = []
        self.has_guessed = False
        self.nodes_run = 0
        self.is_blamed = False  # Whether a node has failed after a test of sizes.
        self.suspects: list[Any] = []  # Conditions that held where it failed.
        self._visits: collections.Counter[object] = collections.Counter()
        self.input_sizes = {
            name: list(map(symbolic.expression, x.shape))
            for name, x in inputs.items()
            if isinstance(x, Tensor)
        }
        self._shapes = suppositions.current_shapes()
        self._asked: list[Any] = []
        self._lengths = [0, 0]
        self._branches: set[Any] = set()
        self._chosen: dict[int, tuple[Any, list[Any]]] = {}  # By the value's id, which it holds.
        self._symbols: dict[Any, int] = {}  # Their values in the real run.
        self._seen: dict[object, Any] = {}
        self._place: object = None
        if self._shapes and self._may_guess:
            self._shapes.decide = lambda question: bool(self._suppose(question))

    def conditions(self) -> dict[Any, bool]:
        """In the order that they arose, each with whether the model itself branches on it."""
        self._count()
        kept = {condition for condition, _ in self._shapes.all_guards()} if self._shapes else set()
        rest = sorted(kept.difference(self._asked), key=str)
        ordered = [*filter(kept.__contains__, self._asked), *rest, *self.suspects]
        return {condition: condition in self._branches for condition in ordered}

    def _count(self) -> int:
        """How many guards there are. The tracer has two lists, which this keeps in one order."""
        lists = (self._shapes.tests, self._shapes.conditions) if self._shapes else ()
        for index, guards in enumerate(lists):
            self._asked += [condition for condition, _ in guards[self._lengths[index] :]]
            self._lengths[index] = len(guards)
        return len(self._asked)

    def _next(self, what: object) -> object:
        self._visits[what] += 1
        return what, self._visits[what]

    def visit(self, node: object, inputs: Sequence[Any], run: Callable[[], Sequence[Any]]) -> Any:
        """Runs a node. Where torch needs to know more of a size, it is told, and runs it again."""
        self.nodes_run += 1
        outer, first = self._place, self._count()
        place = self._place = self._next(node)
        try:
            for _ in range(_MAX_QUESTIONS):
                try:
                    results = run()
                    break
                except Exception as error:
                    if (question := suppositions.question_in(error)) is None or not self._may_guess:
                        self._note_failure(inputs, self._count() > first)
                        raise
                    self._suppose(question)
            else:
                raise CaptureError("It needs a value that is known only when the model runs.")
        finally:
            self._place = outer
        self._compare(place, _sizes_in(results))
        return results

    def _note_failure(self, inputs: Sequence[Any], has_tested: bool) -> None:
        """The node may need a size of 1, and torch's tests for that leave no guard."""
        self.is_blamed |= has_tested
        sizes = [size for size in _sizes_in(inputs) if isinstance(size, torch.SymInt)]
        derived = [size for size in sizes if not symbolic.expression(size).is_Symbol]
        if not (self.is_blamed or self.suspects):
            self.suspects = [symbolic.expression(size != 1) for size in derived]

    def _compare(self, place: object, numbers: list[Any]) -> None:
        if not self._shapes:
            self._seen[place] = numbers
        elif self._real and len(seen := self._real._seen.get(place, ())) == len(numbers):
            self._symbols.update(zip(map(symbolic.expression, numbers), seen, strict=True))

    def _answer(self, question: Any) -> Any:
        return suppositions.answer_at(question, lambda s: self._symbols.get(s, _USUAL_COUNT))

    def _suppose(self, question: Any) -> Any:
        self.has_guessed = True
        suppositions.suppose(question, answer := self._answer(question))
        return answer

    def numbers(self, value: Any) -> list[Any]:
        """Its elements, which may be symbolic."""
        numbers = _values.numbers(value)
        self._compare(self._next((self._place, "numbers")), numbers)
        return numbers

    def fixed(self, value: Any) -> list[Any]:
        """Its elements, as plain numbers."""
        place, dtype = self._next((self._place, "fixed")), value.dtype
        kind = bool if dtype == torch.bool else float if dtype.is_floating_point else int
        if isinstance(value, Tensor) and modes.is_traced(value) and value.numel():
            if id(value) not in self._chosen:
                taken = self._choose(place, _options(dtype, int(value.numel())))
                for element, number in zip(value.reshape(-1).unbind(), taken, strict=True):
                    symbolic.require((element == number).long().item() == 1)
                self._chosen[id(value)] = (value, taken)
            return self._chosen[id(value)][1]
        first = self._count()
        numbers = [
            kind(n if suppositions.has_example(n) else self._settle(n, place, index))
            for index, n in enumerate(_values.numbers(value))
        ]
        if not self._shapes:
            self._seen[place] = numbers
            self._seen.update({(place, index): [n] for index, n in enumerate(numbers)})
        elif kind is bool:
            self._count()
            self._branches.update(self._asked[first:])
        return numbers

    def _settle(self, number: Any, place: object, index: int) -> Any:
        is_test = isinstance(number, torch.SymBool)
        if is_test and (known := suppositions.known_answer(number)) is not None:
            return known
        usual = number.node.pytype(self._answer(symbolic.expression(number)))
        (taken,) = self._choose((place, index), [[usual], [not usual]][: 1 + is_test])
        symbolic.require(
            (number if taken else torch.sym_not(number)) if is_test else number == taken
        )
        return taken

    def _choose(self, place: object, options: list[list[Any]]) -> list[Any]:
        if not self._may_guess:
            raise CaptureError("It needs a value that is known only when the model runs.")
        taken: list[Any] = options[0]
        if self._real:
            taken = self._real._seen.get(place, taken)
        elif len(self.choices) < len(self.wanted):
            wanted = self.wanted[len(self.choices)]
            taken = wanted if wanted in options else taken
        others = [option for option in options if option != taken]
        self.choices.append(Choice(taken, others, isinstance(taken[0], bool)))
        self.has_guessed = True
        return taken
