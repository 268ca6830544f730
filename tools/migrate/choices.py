"""Writes values that differ between the CPU, CUDA and its architectures, as a `select`."""

from collections.abc import Mapping, Sequence

from tools.migrate.builds import CPU
from tools.migrate.starlark import Call, Code, Comprehension, Sum, Value, render

_CUDA = "@fatwood//config:cuda_enabled"
_DEFAULT = "//conditions:default"
_UNKNOWN_LIST = (
    "What this project compiles depends on --cuda_archs, and was read only for the lists in "
    "ARCHS of BUILD.bazel. Give one of those, or migrate again with --force --cuda_archs=LIST."
)


class Choices:
    def __init__(self, variants: Sequence[str]) -> None:
        self._lists = sorted(set(variants) - {CPU}, key=_order)
        self.depends_on_archs = False

    def value(self, values: Mapping[str, Value]) -> Value:
        """`values` is by variant. What one that it lacks gets does not matter."""
        first = next(iter(values.values()))
        cuda = {variant: value for variant, value in values.items() if variant != CPU}
        cpu = values.get(CPU, first)
        if all(value == first for value in cuda.values()):
            return first if cpu == first else Call("select", [{_CUDA: first, _DEFAULT: cpu}])
        self.depends_on_archs = True
        branches: dict[str, tuple[list[str], Value]] = {}
        for variant in sorted(cuda, key=_order):
            if cuda[variant] != cpu:
                group = branches.setdefault(render(cuda[variant]), ([], cuda[variant]))
                group[0].append(f":cuda_{variant}")
        table = {tuple(labels): value for labels, value in branches.values()}
        return Call("selects.with_or", [table | {(_DEFAULT,): cpu}])

    def items(self, values: Mapping[str, Sequence[str]], ordered: bool = False) -> Value:
        """The same for lists, with what they share outside the `select`."""
        lists = {variant: list(items) for variant, items in values.items()}
        first = next(iter(lists.values()))
        shared = [item for item in first if all(item in items for items in lists.values())]
        rests = {key: [i for i in items if i not in shared] for key, items in lists.items()}
        if ordered and any(shared + rests[key] != items for key, items in lists.items()):
            return self.value(lists)
        if not any(rests.values()):
            return shared
        return Sum([shared, self.value(rests)]) if shared else self.value(rests)

    def settings(self) -> list[str]:
        """The statements that define the conditions."""
        flag = {"@fatwood//config:cuda_archs": Code("archs")}
        archs, both = (Sum([prefix, Code("archs")]) for prefix in ("archs_", "cuda_"))
        calls = [
            Call("config_setting", [], {"name": archs, "flag_values": flag}),
            Call(
                "selects.config_setting_group",
                [],
                {"name": both, "match_all": [_CUDA, Sum([":archs_", Code("archs")])]},
            ),
        ]
        known = Call(
            "select",
            [Code('{":archs_" + archs: [] for archs in ARCHS}')],
            {"no_match_error": _UNKNOWN_LIST},
        )
        return [
            "# The values of --cuda_archs that setup.py was run for.\n"
            f"ARCHS = {render(self._lists)}",
            *(render(Comprehension(call, "for archs in ARCHS")) for call in calls),
            f"KNOWN_ARCHS = {render(known)}",
        ]


def _order(variant: str) -> tuple[int, str]:
    return len(variant.partition(".")[0]), variant
