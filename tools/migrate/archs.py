"""CUDA architectures, as nvcc's options and as lists in the spelling of TORCH_CUDA_ARCH_LIST."""

import re
from collections.abc import Iterable, Mapping, Sequence

from tools.errors import UserError

DEFAULT = "8.0+PTX"  # That of --cuda_archs.
OPTION = re.compile(r"--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)=(.*)")

Code = tuple[int, str, bool]  # Such as 90, "a", and whether it is PTX and not machine code.

_COMMON_LISTS = ("8.0;9.0", "8.0;9.0+PTX", "8.0;8.6;9.0", "torch")
_OLDEST_WITH_SUFFIX = 90


def _dotted(number: int, suffix: str = "") -> str:
    return f"{number // 10}.{number % 10}{suffix}"


def _named(text: str) -> set[Code]:
    return {
        (int(digits), suffix, kind == "compute")
        for kind, digits, suffix in re.findall(r"(sm|compute|lto)_(\d+)([af]?)", text.lower())
    }


def of_list(text: str) -> set[Code]:
    """Leaves out names such as Hopper, which only the rules and torch know."""
    return _named(text) | {
        (int(major + minor), suffix, is_ptx)
        for major, minor, suffix, ptx in re.findall(r"(\d+)\.(\d)([af]?)(\+ptx)?", text.lower())
        for is_ptx in (False, bool(ptx))
    }


def of_options(options: Iterable[str], supported: Sequence[int]) -> set[Code]:
    """What nvcc puts in the object. Each option is joined to its operand with `=`."""
    codes, virtual, real = set(), "", ""
    for match in filter(None, map(OPTION.fullmatch, options)):
        if match[1].startswith("gen"):
            named = _named(re.sub(r"arch=\w+", "", match[2]))
            # With arch=compute_100f, code=sm_100 is for the whole family.
            family = {number for number, suffix, _ in _named(match[2]) if suffix == "f"}
            codes |= {(n, "f" if n in family else suffix, is_ptx) for n, suffix, is_ptx in named}
        elif "arch" in match[1]:
            virtual = match[2]
        else:
            real += f" {match[2]}"
    if real:
        return codes | _named(real)
    if virtual.startswith("all"):
        majors = [number for number in supported if number % 10 == 0 or number == supported[0]]
        numbers = supported if virtual == "all" else majors
        return codes | {(number, "", False) for number in numbers} | {(majors[-1], "", True)}
    # -arch=sm_80 is short for its machine code and its PTX.
    return codes | _named(virtual) | _named(virtual.replace("sm_", "compute_"))


def spell(codes: set[Code]) -> str:
    """As `archs` and `--cuda_archs` take them."""
    words = []
    for number, suffix in sorted({code[:2] for code in codes}):
        if (number, suffix, False) in codes:
            words.append(_dotted(number, suffix) + "+PTX" * ((number, suffix, True) in codes))
        else:
            words.append(f"compute_{number}{suffix}")
    return ";".join(words)


def check(text: str) -> None:
    """Refuses a list that `of_list` would misread, or that cannot be part of a label."""
    word = r"(?:\d+\.\d[af]?(?:\+PTX)?|(?:sm|compute)_\d+[af]?)"
    if not re.fullmatch(rf"torch|{word}(?:[;, ]+{word})*[;,]?", text, re.IGNORECASE):
        raise UserError(
            f"--cuda_archs or TORCH_CUDA_ARCH_LIST is {text!r}. For a migration, write numbers, "
            "such as '8.0;9.0+PTX'."
        )


def capabilities(text: str) -> list[tuple[int, int]]:
    """GPUs for a machine that builds for this list."""
    return sorted({divmod(code[0], 10) for code in of_list(text) or of_list(DEFAULT)})


def with_suffixes(supported: Sequence[int]) -> str:
    """Such as "9.0a;10.0a"."""
    return ";".join(_dotted(n, "a") for n in supported if n >= _OLDEST_WITH_SUFFIX and n % 10 == 0)


def usual_lists(supported: Sequence[int]) -> list[str]:
    """The values of --cuda_archs that a build which depends on them is run for."""
    names = [_dotted(number) for number in supported]
    lists = [name + ptx for name in names for ptx in ("", "+PTX")]
    return [*lists, *with_suffixes(supported).split(";"), *_COMMON_LISTS]


def follow_the_list(compiled: Mapping[str, set[Code]]) -> bool:
    """Whether builds, by the list that they were asked for, did no more than obey.

    One that asks a GPU learns nothing of suffixes or PTX, and may ask only the first.
    """
    names = {variant: {code[:2] for code in codes} for variant, codes in compiled.items()}
    varies = len(set(map(frozenset, names.values()))) > 1
    for variant, own in names.items():
        asked = {code[:2] for code in of_list(variant)}
        plain = {(number, "") for number, _ in asked}
        accepted = [asked, plain, {min(plain)}] if varies and asked else [asked]
        if own and asked and own not in accepted:
            return False
    return True
