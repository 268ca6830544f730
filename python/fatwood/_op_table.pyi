# The module is generated from ops/table.py, which says what each column means.

WRITES: dict[str, tuple[str, ...]]
DENSE: dict[str, tuple[str, ...]]
UNGUARDED: dict[str, bool]
AS_VIEW: dict[str, str]
