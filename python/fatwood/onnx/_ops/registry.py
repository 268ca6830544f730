"""How a translation is declared.

It is a function whose positional parameters are the op's inputs, and whose keywords are its
attributes. One parameter serves for an attribute that later opsets made an input. An annotation
says in which form an input arrives. A tuple is several results, and a list is a sequence.
An op that onnx has no schema for takes its attributes' defaults from the function.
"""

import collections
import enum
import inspect
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from torch import Tensor

from fatwood.onnx._errors import UnsupportedError, shown
from fatwood.onnx._values import SMALL

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

Sizes = Annotated[list[Any], "sizes"]  # Its elements, which may be symbolic.
Fixed = Annotated[list[Any], "fixed"]  # Its elements, which must be known during the trace.
Value = Annotated[Any, "any"]  # As it is: see _values.py.


class Folding(enum.Enum):
    """Whether an op runs during the trace when its inputs are small and known."""

    NEVER = enum.auto()
    COMPUTES = enum.auto()
    MOVES = enum.auto()  # It only moves its tensors' elements, so those may be symbolic.
    PICKS = enum.auto()  # The same, for its first tensor.


@dataclass(frozen=True)
class Call:
    """What a translation gets in a keyword parameter named `call`."""

    opset: int
    outputs: list[str]
    training: bool | None
    weights: Collection[int]  # By id.
    fixed: Callable[[Any], list[Any]]  # A value's elements. The program holds only for those.
    uniform: Callable[[float, Sequence[Any]], Tensor]  # From a seed and a shape.

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])


def _kind(annotation: Any) -> str:
    for each in (annotation, *typing.get_args(annotation)):
        if typing.get_origin(each) is Annotated:
            return str(each.__metadata__[0])
    return "tensor"


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]
    until: int
    folding: Folding
    growth: Callable[..., Any] | None

    @property
    def moves(self) -> bool:
        return self.folding in (Folding.MOVES, Folding.PICKS)

    def folds(self, arguments: Sequence[Any]) -> bool:
        factor = self.growth(*arguments) if self.growth else 1
        return self.folding is not Folding.NEVER and isinstance(factor, int) and factor <= SMALL

    def kinds_of(self, count: int) -> list[str]:
        kinds: list[str] = []
        for each in self.parameters.values():
            if each.kind != each.KEYWORD_ONLY:
                kinds += [_kind(each.annotation)] * (
                    count if each.kind == each.VAR_POSITIONAL else 1
                )
        if count > len(kinds):
            raise UnsupportedError(
                f"It has {count} inputs, and at most {len(kinds)} are supported."
            )
        return kinds[:count]

    def apply(self, inputs: Sequence[Any], attributes: Mapping[str, Any], call: Call) -> Any:
        keywords = {"call": call} if "call" in self.parameters else {}
        for name, value in attributes.items():
            is_list = _kind(self.parameters[name].annotation) in ("sizes", "fixed")
            keywords[name] = [value] if is_list and not isinstance(value, list) else value  # type: ignore[assignment]
        results = self.function(*inputs, **keywords)
        return results if isinstance(results, tuple) else (results,)


_translations: dict[str, list[Translation]] = collections.defaultdict(list)


def op(
    name: str,
    folding: Folding = Folding.NEVER,
    *,
    until: int = 2**31,
    growth: Callable[..., Any] | None = None,
) -> Callable[[F], F]:
    """`until` is the opset that changed its meaning. `growth` bounds the size of its result."""

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters
        _translations[name].append(Translation(function, parameters, until, folding, growth))
        _translations[name].sort(key=lambda each: each.until)
        return function

    return register


def translation_of(name: str, opset: int) -> Translation | None:
    """Outside the default domain, a name begins with its domain and a dot."""
    return next((found for found in _translations.get(name, []) if opset < found.until), None)


def translated() -> Collection[str]:
    return _translations.keys()


def choose(attribute: str, value: str, choices: Mapping[str, T]) -> T:
    if value not in choices:
        raise UnsupportedError(
            f"Its {attribute} is {shown(value)}, and {', '.join(choices)} are supported."
        )
    return choices[value]


def positive(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise IndexError(f"It has the axis {axis}, for a tensor with {rank} dimensions.")
    return axis % rank
