"""Turns the compiler and linker options of setup.py into attributes of `torch_extension`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tools.migrate import archs
from tools.migrate.report import Report

_MODE = "builds are -O3, and --config=debug is -O0 -g."
_OPENMP = re.compile(r"(?:-Xcompiler=)?-fopenmp(?:=\w+)?")
# Options that come out the same without being asked for. `archs` stands for those of archs.OPTION.
_IMPLIED = re.compile(
    r"(?:-Xcompiler=)?'?-fPIC'?|-pthread|-shared|-fdiagnostics-color.*|--expt-relaxed-constexpr"
    r"|-lgomp|-D(?:TORCH_EXTENSION_NAME=.*|TORCH_API_INCLUDE_EXTENSION_H|__CUDA_NO_\w+)"
    r"|-DAT_PARALLEL_OPENMP(?:=1)?"
    r"|-U__CUDA_NO_BFLOAT16(?:2_\w+|_OPERATORS__)"  # Nothing has defined these.
)

# Pattern: why an option that matches it is dropped.
_DROPPED = {
    r"-O[0-3sg]?|-g[0-3]?|-ggdb\d?": _MODE,
    r"-s|-Wl,(?:-s|--strip-all)": "symbols are kept, and cost nothing at run time.",
    r"-D_GLIBCXX_USE_CXX11_ABI(?:=.*)?": "the C++ ABI is read from torch.",
    r"--?(?:t|threads|ccbin|compiler-bindir)=.*": "Bazel chooses the host compiler and the jobs.",
    r"-Werror": "clang warns of other things than gcc does.",
    r"-L.*|-Wl,-rpath[,=]/.*": "no folder of this machine reaches a build.",
}
_GLUED = ("-D", "-U", "-I", "-isystem", "-iquote", "-include", "-L", "-l")
_WITH_EQUALS = re.compile(
    r"--?(?:gencode|generate-code|arch|gpu-architecture|code|gpu-code|t|threads|ccbin|std"
    r"|compiler-bindir|Xcompiler|rdc|relocatable-device-code)"
)
_STANDARDS = {"98": 0, "0x": 11, "1y": 14, "1z": 17, "2a": 20, "2b": 23, "2c": 26}


@dataclass
class Options:
    """What is left of one list of options, and what became other attributes."""

    flags: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    include_dirs: list[str] = field(default_factory=list)  # Absolute.
    libraries: list[str] = field(default_factory=list)
    forced: list[str] = field(default_factory=list)  # The operands of -include.
    openmp: bool = False
    attributes: dict[str, str | bool] = field(default_factory=dict)


def whole(options: Sequence[str]) -> Iterator[str]:
    """Joins options to their operands, so that each item can be judged alone."""
    words = (option.strip() for option in options if option.strip())
    for option in words:
        option = re.sub(r"^--compiler-options", "-Xcompiler", option)
        first, _, rest = option.partition(" ")
        if first in _GLUED:
            option = first + (rest.strip() or next(words, ""))
        elif _WITH_EQUALS.fullmatch(first):
            option = f"{first}={rest.strip() or next(words, '')}"
        if option.startswith("-Xcompiler=") and "-fopenmp" in option:
            yield from (f"-Xcompiler={part}" for part in re.findall(r"[^,'\" ]+", option[11:]))
        else:
            yield option


def _version(digits: str) -> str:
    return f"{int(digits[:2], 16)}.{int(digits[2:4], 16)}"


def translate(options: Sequence[str], folder: str, standard: int, report: Report) -> Options:
    """`folder` is where setup.py ran, and `standard` is the oldest C++ that torch accepts."""
    result = Options()
    previous = ""
    for option in whole(options):
        reason = next((why for text, why in _DROPPED.items() if re.fullmatch(text, option)), None)
        if previous.startswith("-X") and "=" not in previous:
            result.flags.append(option)
        elif _OPENMP.fullmatch(option):
            result.openmp = True
        elif _IMPLIED.fullmatch(option) or archs.OPTION.fullmatch(option):
            pass
        elif reason:
            report.dropped(option, reason)
        elif match := re.fullmatch(r"--?std=(c|gnu)\+\+(\d\d|\d[a-z])", option):
            year = _STANDARDS[match[2]] if match[2] in _STANDARDS else int(match[2])
            if year < standard:
                report.changed(option, f"raised to C++{standard}, which torch needs.")
            if match[1] == "gnu" or year > standard:
                result.flags.append(f"-std={match[1]}++{max(year, standard)}")
        elif match := re.fullmatch(r"-DPy_LIMITED_API=0x0?(3[0-9a-fA-F]{2})\w{4}", option):
            result.attributes["py_limited_api"] = _version("0" + match[1])
        elif match := re.fullmatch(r"-DTORCH_TARGET_VERSION=0x([0-9a-fA-F]{4})0{12}\w*", option):
            result.attributes["torch_target_version"] = _version(match[1])
        elif re.fullmatch(r"--?(?:rdc|relocatable-device-code)=true|-dc|--device-c", option):
            result.attributes["rdc"] = True
        elif match := re.fullmatch(r"-(?:I|isystem|iquote)(.+)", option):
            result.include_dirs.append(os.path.normpath(os.path.join(folder, match[1])))
        elif option.startswith("-include"):
            result.forced.append(option.removeprefix("-include"))
        elif option.startswith("-D"):
            # The last word on a macro stands, and the rules put defines before flags.
            name = option[2:].partition("=")[0]
            result.flags = [flag for flag in result.flags if flag != f"-U{name}"]
            result.defines.append(option[2:])
        elif option.startswith("-l") and option != "-lineinfo":
            result.libraries.append(option[2:])
        else:
            if re.fullmatch(r"-m(?:arch|tune|cpu)=native", option):
                report.untranslated(
                    option, "kept, but a shared cache will mix machines. Name a CPU."
                )
            result.flags.append(option)
        previous = option
    return result


def literal(words: Sequence[str]) -> list[str]:
    """Keeps Bazel from taking a dollar for a Make variable."""
    return [word.replace("$", "$$") for word in words]
