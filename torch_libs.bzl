"""Rules for PyTorch C++ and CUDA code.

    load("@fatwood//:torch_libs.bzl", "add_torch_libs")

    add_torch_libs(
        name = "ops",  # :ops, :ops_cuda and the extension
        extension = "_C",
        srcs = glob(["csrc/**/*.cpp", "cuda/**/*.cpp", "cuda/**/*.cu"]),
        hdrs = glob(["csrc/**/*.h", "cuda/**/*.cuh"]),
        cpu_srcs = glob(["csrc/core/**/*.cpp"]),
        cuda_srcs = glob(["cuda/**/*.cpp", "cuda/**/*.cu"]),
    )

`add_torch_libs` is made of `torch_cpu_library`, `torch_cuda_library` and `torch_extension`, which
also work alone and mix with plain `cc_*` and `py_*` targets. `torch_py_test` and `torch_cc_test`
run a test once in each variant that it lists. `requires_cuda()` keeps any other target out of
builds without CUDA. docs/rules.md is the guide, and each macro's docstring lists its arguments.
"""

load("//rules:macros/add_torch_libs.bzl", _add_torch_libs = "add_torch_libs")
load(
    "//rules:macros/parts.bzl",
    _torch_cpu_library = "torch_cpu_library",
    _torch_cuda_library = "torch_cuda_library",
    _torch_extension = "torch_extension",
)
load("//rules:test/macros.bzl", _torch_cc_test = "torch_cc_test", _torch_py_test = "torch_py_test")
load("//rules:variants/variant.bzl", _requires_cuda = "requires_cuda")

add_torch_libs = _add_torch_libs
torch_cpu_library = _torch_cpu_library
torch_cuda_library = _torch_cuda_library
torch_extension = _torch_extension
torch_cc_test = _torch_cc_test
torch_py_test = _torch_py_test
requires_cuda = _requires_cuda
