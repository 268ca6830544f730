"""The operators that a file gets, on a small stand-in for torch's headers."""

import pytest

from tools.compile import operators

HEADERS = {
    "ATen/Functions.h": "#include <a.h>\n#include <ATen/ops/add.h>\n#include <ATen/ops/var.h>\n"
    "#include <ATen/ops/and.h>\n#include <ATen/ops/tensor.h>\n"
    "inline T var(int) { return at::var(0.0); }\n",
    "ATen/NativeFunctions.h": "#include <ATen/ops/add_native.h>\n",
    "ATen/ops/add.h": "#include <ATen/ops/add_ops.h>\ninline at::Tensor add(T a);\n"
    "inline at::Tensor & add_out(T a);\n",
    "ATen/ops/add_ops.h": "#include <beneath.h>\nstruct TORCH_API add_Tensor {\n",
    "ATen/ops/add_native.h": "TORCH_API at::Tensor add_sparse(T a);\n",
    "ATen/ops/and.h": "inline at::Tensor __and__(T a);\n",
    "ATen/ops/tensor.h": "#define TENSOR(T) \\\n  TORCH_API Tensor tensor(T a);\n",
    "ATen/ops/var.h": "inline ::std::tuple<T,T> var(T a);\n",
    "torch/user.h": "#include <ATen/Functions.h>\ninline T f() { return torch::add_out(); }\n",
}


@pytest.fixture
def include(tmp_path):
    for name, text in HEADERS.items():
        (tmp_path / "torch" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "torch" / name).write_text(text)
    (tmp_path / "wheels_own.h").hardlink_to(tmp_path / "torch/torch/user.h")
    operators.prepare(tmp_path, {name: text for name, text in HEADERS.items() if "ops" not in name})
    return tmp_path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = add_out (a); padding(b);", ["add"]),
        ("using namespace at; __and__(a), var(b)", ["and", "var"]),
        ("add_sparse(a)", []),
        ("at::tensor({1})", ["tensor"]),
        ("using namespace at::native; add_sparse(a)", ["add_native"]),
        ("at::_ops::add_Tensor::call()", ["add"]),
    ],
)
def test_a_file_gets_those_that_it_names(include, text, expected):
    operators.write_list(str(include), text, str(include / "list.h"))
    assert (include / "list.h").read_text().split()[1::2] == [f"<ATen/ops/{n}.h>" for n in expected]


def test_torchs_headers_include_what_they_use_and_the_wheels_stay_as_they_are(include):
    lean, _, whole = (include / "torch/ATen/Functions.h").read_text().partition("#else")
    assert [name in lean for name in ("add.h", "var.h", "and.h")] == [False, True, False]
    assert [name in whole for name in ("add.h", "var.h", "and.h")] == [True, True, True]
    assert "<beneath.h>" in lean
    assert "<ATen/ops/add.h>" in (include / "torch/torch/user.h").read_text()
    assert (include / "wheels_own.h").read_text() == HEADERS["torch/user.h"]
