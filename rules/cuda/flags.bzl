"""Flags for the two CUDA compilers. Users write nvcc's, and clang gets a translation."""

load(":cuda/archs.bzl", "arch_list_macro")

# As in torch.utils.cpp_extension: c10::Half has its own conversions and operators.
_TORCH_DEFINES = [
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_HALF_OPERATORS__",
]

NVCC_FLAGS = _TORCH_DEFINES + ["--expt-relaxed-constexpr"]

# nvcc's option without its dashes: clang's options, and those for ptxas.
_TRANSLATIONS = {
    "Werror=all-warnings": (["-Werror"], ["-Werror"]),
    "expt-extended-lambda": ([], []),
    "expt-relaxed-constexpr": ([], []),
    "extended-lambda": ([], []),
    "fmad=false": (["-ffp-contract=off"], ["--fmad=false"]),
    "fmad=true": ([], []),
    "ftz=false": ([], []),
    "ftz=true": (["-fgpu-flush-denormals-to-zero"], []),
    "generate-line-info": (["-gline-directives-only"], ["-lineinfo"]),
    "lineinfo": (["-gline-directives-only"], ["-lineinfo"]),
    "use_fast_math": (["-fgpu-approx-transcendentals", "-fgpu-flush-denormals-to-zero"], []),
}
_WITH_OPERAND = {
    "Xcompiler": "compiler",
    "Xcudafe": "nobody",
    "Xptxas": "ptxas",
    "compiler-options": "compiler",
    "diag-suppress": "nobody",
    "maxrregcount": "ptxas",
    "ptxas-options": "ptxas",
    "t": "nobody",
    "threads": "nobody",
}

def clang_options(options):
    """Translates nvcc's options. What is not known here goes to clang as it is.

    Args:
      options: A list of nvcc's arguments.

    Returns:
      A struct of the lists `compiler` and `ptxas`.
    """
    result = {"compiler": [], "nobody": [], "ptxas": []}
    pending = None
    for option in options:
        bare = pending + "=" + option if pending else option.lstrip("-")
        name, equals, operand = bare.partition("=")
        pending = name if name in _WITH_OPERAND and not equals else None
        if bare in _TRANSLATIONS:
            result["compiler"] += _TRANSLATIONS[bare][0]
            result["ptxas"] += _TRANSLATIONS[bare][1]
        elif name not in _WITH_OPERAND:
            result["compiler"].append(option)
        elif not pending:
            result[_WITH_OPERAND[name]] += ["--" + bare] if name == "maxrregcount" else operand.split(",")
    return struct(compiler = result["compiler"], ptxas = result["ptxas"])

def clang_flags(cuda, archs, arch, rdc):
    """Returns the flags that put clang into one CUDA pass.

    Args:
      cuda: A `CudaInfo`.
      archs: All the target's architectures.
      arch: The one to compile, or None for the host's pass.
      rdc: Whether device code is relocatable.

    Returns:
      A list of options.
    """
    return _TORCH_DEFINES + [
        "--cuda-path=" + cuda.path,
        "--cuda-gpu-arch=sm_" + (arch or archs[-1]).name,
        "--no-offload-new-driver",
        "-Wno-pass-failed",  # nvcc is silent about a #pragma unroll that it cannot obey.
        "-Wno-unknown-cuda-version",
        "-Wno-unused-command-line-argument",
        "-U__CUDA_ARCH_LIST__",  # clang would list this pass's architecture alone.
        "-D__CUDA_ARCH_LIST__=" + arch_list_macro(archs),
    ] + (["-fgpu-rdc"] if rdc else []) + (
        # Like nvcc, optimise device code even in a debug build.
        ["--cuda-device-only", "-O3", "-g0", "-fno-sanitize=all"] if arch else ["--cuda-host-only"]
    )
