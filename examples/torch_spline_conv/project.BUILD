# Builds the source release of torch-spline-conv, unchanged.

load("@fatwood//:torch_libs.bzl", "torch_extension")
load("@rules_python//python:py_library.bzl", "py_library")

exports_files(["setup.py"])  # For the test that migrates it.

MODULES = [
    "basis",
    "version",
    "weighting",
]

# The package loads _<module>_cuda if there is one, and else _<module>_cpu. Either may hold both.
[
    torch_extension(
        name = module,
        srcs = glob(
            [pattern % module for pattern in ("csrc/%s.cpp", "csrc/cpu/%s_cpu.cpp", "csrc/cuda/%s_cuda.cu")],
            allow_empty = True,
        ),
        hdrs = glob(["csrc/**/*.*h"]),
        abi_suffix = False,
        cuda_defines = ["WITH_CUDA"],
        includes = ["csrc"],
        module_name = "torch_spline_conv._%s_cpu" % module,
        pch = "torch",  # No file uses pybind11.
    )
    for module in MODULES
]

py_library(
    name = "package",
    srcs = glob(["torch_spline_conv/**/*.py"]),
    imports = ["."],
    visibility = ["//visibility:public"],
    deps = MODULES,
)
