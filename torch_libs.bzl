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

A large project is many `torch_cc_library` targets, which `add_torch_libs` takes as its `parts`.
`add_torch_libs` is made of `torch_cpu_library`, `torch_cuda_library` and `torch_extension`, which
also work alone and mix with plain `cc_*` and `py_*` targets. `torch_py_test`, `torch_cc_test` and
`torch_opcheck_test` run once in each variant that they list. `torch_interpreter`,
`torch_compile_commands` and `torch_stubs` serve a prompt and an editor. `requires_cuda()` keeps any
other target out of builds without CUDA, and `compiled_once` shares a plain library among variants.

`torch_wheel`, `torch_wheel_index`, `torch_archive`, `torch_image`, `torch_test_bundle` and
`torch_release` make packages.

docs/rules.md is the guide, and docs/reference.md lists every argument.
"""

load("//rules:compile/cython.bzl", _cython_source = "cython_source")
load("//rules:daily/compile_commands.bzl", _torch_compile_commands = "torch_compile_commands")
load("//rules:daily/interpreter.bzl", _torch_interpreter = "torch_interpreter")
load("//rules:daily/stubs.bzl", _torch_stubs = "torch_stubs")
load("//rules:macros/add_torch_libs.bzl", _add_torch_libs = "add_torch_libs")
load(
    "//rules:macros/binaries.bzl",
    _torch_cpu_library = "torch_cpu_library",
    _torch_cuda_library = "torch_cuda_library",
    _torch_extension = "torch_extension",
)
load("//rules:macros/torch_cc_library.bzl", _torch_cc_library = "torch_cc_library")
load("//rules:package/archive.bzl", _artifact_name = "artifact_name", _torch_archive = "torch_archive")
load("//rules:package/bundle.bzl", _torch_test_bundle = "torch_test_bundle")
load("//rules:package/image.bzl", _torch_image = "torch_image")
load("//rules:package/index.bzl", _torch_wheel_index = "torch_wheel_index")
load("//rules:package/release.bzl", _torch_release = "torch_release")
load("//rules:package/wheel.bzl", _torch_wheel = "torch_wheel")
load(
    "//rules:test/macros.bzl",
    _torch_cc_test = "torch_cc_test",
    _torch_opcheck_test = "torch_opcheck_test",
    _torch_py_test = "torch_py_test",
)
load("//rules:variants/compiled_once.bzl", _compiled_once = "compiled_once")
load("//rules:variants/variant.bzl", _requires_cuda = "requires_cuda")

add_torch_libs = _add_torch_libs
torch_cc_library = _torch_cc_library
torch_cpu_library = _torch_cpu_library
torch_cuda_library = _torch_cuda_library
torch_extension = _torch_extension
torch_py_test = _torch_py_test
torch_cc_test = _torch_cc_test
torch_opcheck_test = _torch_opcheck_test
torch_interpreter = _torch_interpreter
torch_compile_commands = _torch_compile_commands
torch_stubs = _torch_stubs
torch_wheel = _torch_wheel
torch_wheel_index = _torch_wheel_index
torch_archive = _torch_archive
torch_image = _torch_image
torch_test_bundle = _torch_test_bundle
torch_release = _torch_release
artifact_name = _artifact_name
cython_source = _cython_source
compiled_once = _compiled_once
requires_cuda = _requires_cuda
