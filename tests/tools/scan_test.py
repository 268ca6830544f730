"""Which shortcuts a source file may take."""

import itertools
import json
import random

import pytest

from tools.compile import depfile, lean, pch, scan
from tools.errors import UserError

ATEN, TORCH = "#include <ATen/ATen.h>\n", "#include <torch/extension.h>\n"


@pytest.fixture
def read(tmp_path):
    def read(text, defines=(), **headers):
        for name, content in headers.items():
            (tmp_path / f"{name}.h").write_text(content)
        (tmp_path / "a.cpp").write_bytes(text.encode())
        return scan.scan(str(tmp_path / "a.cpp"), [str(tmp_path)], defines)

    return read


@pytest.fixture
def tier(tmp_path, read):
    """Names the tier that a source gets, out of a chain of two."""
    table = {
        "tiers": {"aten": 1, "python": 2},
        "reaches": {"ATen/ATen.h": 1, "torch/extension.h": 3},
    }
    (tmp_path / "tiers.json").write_text(json.dumps(table))
    for name, words, macros in (
        ("aten", " AT_KNOB NDEBUG ", " TORCH_CHECK "),
        ("python", " PY_KNOB ", " "),
    ):
        manifest = {"name": name, "words": words, "macros": macros, "headers": [f"{name}/x.h"]}
        manifest["command_line_macros"] = {"NDEBUG": "1"}
        (tmp_path / f"{name}.json").write_text(json.dumps(manifest))

    def choose(text, flags=(), **headers):
        result = read(text + "py::object x;\n", [flag[2:] for flag in flags], **headers)
        chain = [str(tmp_path / name) for name in ("aten", "python")]
        arguments = (["-DNDEBUG", *flags], [str(tmp_path)], lean.unused_parts(result))
        tiers = pch.choose(chain, str(tmp_path / "tiers.json"), result, *arguments).tiers
        return tiers[-1].name if tiers else None

    return choose


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TORCH, "python"),
        (ATEN, "aten"),
        ("#include <vector>\n", None),
        ("\ufeff  #  include <torch/extension.h> // why\r\n", "python"),
        ("// " + TORCH + "/*\n" + TORCH + "*/\n", None),
        ('auto s = R"(\n' + TORCH + ')";\n', None),
        ("#define MINE 1\nint before;\n" + TORCH, "python"),
        (TORCH + "#define AT_KNOB\n", "python"),
        ("#define AT_KNOB\n" + TORCH, None),
        ("#def\\\nine AT_KNOB\n" + TORCH, None),
        ("#undef NDEBUG\n" + TORCH, None),
        ("#define PY_KNOB\n" + TORCH, "aten"),
        (ATEN + "#define AT_KNOB\n" + TORCH, "aten"),
        ("#if MAYBE\n#define AT_KNOB\n#endif\n" + TORCH, None),
        ("#ifdef _WIN32\n#define AT_KNOB\n#endif\n" + TORCH, "python"),
        ("#ifndef TORCH_CHECK\nint x;\n#endif\n" + TORCH, None),
        ("#if MAYBE\n" + TORCH + "#endif\n", None),
        ("#if 0\n#else\n" + TORCH + "#endif\n", "python"),
        ("#pragma pack(1)\n" + TORCH, None),
        ("namespace mine {\n" + TORCH + "}\n", None),
        ("struct A {};\nbool operator<(A, A);\n" + TORCH, None),
        ("#include CONFIG\n" + TORCH, None),
    ],
)
def test_tier_by_text(tier, text, expected):
    assert tier(text) == expected


def test_tier_by_flags_and_headers(tier, tmp_path):
    assert tier(TORCH, ["-DMINE"]) == "python"
    assert tier(TORCH, ["-DPY_KNOB"]) == "aten"
    assert tier(TORCH, ["-UNDEBUG"]) is None
    assert tier("#ifdef MINE\n" + TORCH + "#endif\n", ["-DMINE"]) == "python"
    guarded = '#ifndef B_H\n#define B_H\n#include "b.h"\n' + TORCH + "#endif\n"
    assert tier('#include "b.h"\n', b=guarded) == "python"
    assert tier("#include <b.h>\n" + TORCH, b="#define AT_KNOB\n") is None
    (tmp_path / "python").mkdir()
    (tmp_path / "python/x.h").touch()
    assert tier(TORCH) == "aten"


def test_an_include_counts_only_if_it_is_active_whatever_the_unknown_macros_are(read):
    def block(rng, depth, active):
        """Random conditionals, and the headers that are included under each setting of A and B."""
        header = f"h{rng.random()}"
        text, found = f"#include <{header}>\n", {header: active}
        for _ in range(rng.randrange(3) if depth else 0):
            remaining = active
            for directive in ["if", *["elif"] * rng.randrange(3), "else"]:
                condition, holds = rng.choice(conditions) if directive != "else" else ("", worlds)
                inner, headers = block(rng, depth - 1, remaining & holds)
                text, found = f"{text}#{directive} {condition}\n{inner}", found | headers
                remaining = remaining - holds
            text += "#endif\n"
        return text, found

    worlds = set(itertools.product([False, True], repeat=2))
    conditions = [("0", set()), ("1", worlds), ("defined(SET)", worlds), ("!defined SET", set())]
    conditions += [
        ("A", {w for w in worlds if w[0]}),
        ("!defined(B)", {w for w in worlds if not w[1]}),
    ]
    counted = 0
    for seed in range(100):
        text, active = block(random.Random(seed), 2, worlds)
        for kind, header in read(text, ["SET"]).events:
            if kind is scan.Kind.INCLUDE:
                counted += 1
                assert active[header] == worlds, text
    assert counted > 150


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#pragma omp parallel\n", True),
        ("#  pragma \\\n omp for\n", True),
        ('#define LOOP _Pragma("omp parallel for")\n', True),
        ("#define PRAGMA(x) _Pragma(#x)\nPRAGMA(omp parallel for)\n", True),
        ("#ifdef _OPENMP\n#endif\n", True),
        ("#include <omp.h>\n", True),
        ("// #pragma omp parallel\nat::parallel_for(0, n, 1, f);\n", False),
    ],
)
def test_openmp_is_seen_in_headers(read, text, expected):
    assert read('#include "b.h"\n', b=text).uses_openmp == expected


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("x.data(); flag.load(); // torch::nn::Linear", set()),
        ("using namespace torch; nn :: Linear a;", {"nn", "python"}),
        ("using namespace torch::optim;", {"optim"}),
        ("torch::save(x, path);", {"serialize", "jit_serialization"}),
        ("PYBIND11_MODULE(a, m) {}", {"python"}),
        ("PyObject* x;", {"python"}),
        ("#include <Python.h>\nPyObject* x;", set()),
    ],
)
def test_lean_headers_keep_what_is_named(read, text, kept):
    assert lean.unused_parts(read("")) - lean.unused_parts(read(text)) == kept


def test_an_undeclared_include_is_named(tmp_path):
    (tmp_path / "a.d").write_text("a.o: a.cpp /proc/self/cwd/./my\\ b.h \\\n sys/c.h /usr/d.h\n")
    used = depfile.read(str(tmp_path / "a.d"))
    with pytest.raises(UserError, match=r"includes /usr/d\.h, which"):
        depfile.check_declared("a.cpp", used, ["my b.h"], ["sys"], "//:a")
