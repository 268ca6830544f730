"""All that Fatwood uses of torch's private names, and all that differs between its versions.

tests/programs/internals_test.py reads this package, and looks up each name in the torch in use. So
a value whose attributes are used has its class as an annotation, a name in a string goes through
`Slot` or `names_in`, and a difference between versions is an `if hasattr(owner, "name")`.

Only `dynamo` and `guards` import Dynamo, which takes a second.
"""

from typing import Any, NamedTuple


class Slot(NamedTuple):
    """An attribute that is replaced for a while."""

    owner: Any
    name: str

    def get(self) -> Any:
        return getattr(self.owner, self.name)


def names_in(owner: object, *names: str) -> tuple[str, ...]:
    """The names of attributes, keys or inner functions that `owner` or its source has."""
    return names
