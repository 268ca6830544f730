"""The options that a user's pins leave, and those of the plain plans that one is compared with."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fatwood._graph import Given
from fatwood.distributed import _layout
from fatwood.distributed._layout import BROADCAST, Codes, Placement
from fatwood.distributed._planning.choices import Choices
from fatwood.distributed._planning.homes import STATE, WEIGHT
from fatwood.distributed._planning.problem import Allowed

_OF_STATE = "optimizer/"

Pins = dict[tuple[str, int], Codes]  # By a name, and WEIGHT or STATE.


def read(pins: Mapping[str, Any], named: Sequence[Given], placement: Placement) -> Pins:
    """A later pattern overrides an earlier one."""
    codes: Pins = {}
    for key, sbp in pins.items():
        pattern, place = key.removeprefix(_OF_STATE), STATE if key.startswith(_OF_STATE) else WEIGHT
        able = [given for given in named if place == WEIGHT or given.role == "parameter"]
        found = [x for x in able if x.name == pattern or fnmatch.fnmatchcase(x.name, pattern)]
        if not found:
            raise ValueError(
                f"The pin `{key}` names no input or weight that it can fix. There are "
                f"{[given.name for given in able[:8]]}{' and more' * (len(able) > 8)}."
            )
        for given in found:
            asked = _layout.codes_of(sbp, placement, len(given.value.shape))
            pairs = zip(asked, placement.shape, strict=True)
            codes[given.name, place] = tuple(code if n > 1 else BROADCAST for code, n in pairs)
    return codes


def _options(
    choices: Choices, given: Given, place: int, fits: Callable[[Codes], bool]
) -> list[int]:
    """Those of a weight or an input whose codes, for its own dimensions, fit."""
    dims = [dim for dim, own in enumerate(choices.factored[given.value]) for _ in own]
    options = choices.all[choices.given[given.value]].options
    coarse = (tuple(dims[x] if x >= 0 else x for x in option[place]) for option in options)
    return [i for i, codes in enumerate(coarse) if fits(codes)]


def allowed_by(pins: Pins, choices: Choices) -> Allowed:
    allowed: dict[int, list[int]] = {}
    for given in choices.step.given:
        for place in (place for place in (WEIGHT, STATE) if (given.name, place) in pins):
            choice, codes = choices.given[given.value], pins[given.name, place]
            kept = _options(choices, given, place, codes.__eq__)
            allowed[choice] = [i for i in kept if i in allowed.get(choice, kept)]
            if not allowed[choice]:
                raise ValueError(
                    f"`{_OF_STATE * place}{given.name}` cannot be pinned to "
                    f"{_layout.sbps_of(codes)}. It is never a partial sum, a split needs a factor "
                    f"for all ranks among {choices.factored[given.value]}, and the optimizer's "
                    "state is split wherever its weight is."
                )
    return allowed


def baselines(choices: Choices) -> dict[str, Allowed]:
    """Data parallelism splits the batch and no weight. Tensor parallelism splits every matrix."""
    real = [axis for axis, count in enumerate(choices.mesh.shape) if count > 1]

    def everywhere(given: Given, fits: Callable[[int], bool], place: int = WEIGHT) -> list[int]:
        return _options(choices, given, place, lambda x: all(fits(x[axis]) for axis in real))

    data, tensor = {}, {}
    for given in (given for given in choices.step.given if given.role != "constant"):
        choice, is_input = choices.given[given.value], given.role == "input"
        whole = everywhere(given, BROADCAST.__eq__, WEIGHT if is_input else STATE)
        is_matrix = given.role == "parameter" and len(given.value.shape) > 1
        data[choice] = (is_input and everywhere(given, lambda code: code == 0)) or whole
        if is_matrix or is_input:
            tensor[choice] = (is_matrix and everywhere(given, lambda code: code >= 0)) or whole
    return {"data parallel": data, "tensor parallel": tensor}
