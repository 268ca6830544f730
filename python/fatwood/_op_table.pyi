# The module is generated from ops/table.py, which says what each column means.

WRITES: dict[str, tuple[str, ...]]
DENSE: dict[str, tuple[str, ...]]
TESTS_LAYOUT: dict[str, str]
UNGUARDED: dict[str, bool]
SHAPED_LIKE: dict[str, str]
AS_VIEW: dict[str, str]
IS_IDENTITY: dict[str, bool]
IS_QUERY: dict[str, bool]
READS_SIZES: dict[str, bool]
RESHAPES: dict[str, bool]
ANY_STRIDES: dict[str, bool]
IS_PURE: dict[str, bool]
ELEMENTS: dict[str, str]
EXTREME: dict[str, str]
SLOPES: dict[str, tuple[int, ...]]
AFFINE: dict[str, str]

# By op: each formula's name, its operands, its conditions, and whether it compares.
FORMULAS: dict[str, list[tuple[str, list[str], dict[str, object], bool]]]

# By op, and under "pointwise": the columns of each row in ops/sharding.py, after its ops.
SHARDING: dict[str, list[tuple[str, str, str, dict[str, object], bool]]]
APART: dict[str, list[tuple[str, str, str, dict[str, object], bool]]]
