"""The macro for one part of a library."""

load(":link/part.bzl", "torch_part")
load(":macros/binaries.bzl", "cuda_options_of", "if_cuda", "if_nccl", "stable_abi_defines")
load(":macros/source_sets.bzl", "group", "split_sources")
load(":macros/sources.bzl", "NCCL", "TORCH", "TORCH_CUDA", "define_headers", "define_objects", "owner_label", "source_kinds")

def torch_cc_library(
        name,
        srcs = [],
        *,
        hdrs = [],
        cuda_srcs = [],
        nccl_srcs = [],
        training_srcs = [],
        interop_srcs = [],
        deps = [],
        implementation_deps = [],
        cuda_deps = [],
        data = [],
        includes = [],
        defines = [],
        local_defines = [],
        copts = [],
        cuda_copts = [],
        ptxasopts = [],
        linkopts = [],
        additional_linker_inputs = [],
        archs = "",
        rdc = False,
        cuda_rule = None,
        torch_target_version = None,
        pch = "torch",
        lean_headers = True,
        **kwargs):
    """One part of a library, as `cc_library` is of `cc_shared_library`. It provides `CcInfo`.

    All of its code is linked into the first shared object that depends on it, and into none that
    loads that one. As one of the `parts` of `add_torch_libs`, its C++ goes into the CPU library
    and its CUDA into the CUDA library.

    Args:
      name: The target's name.
      srcs: C, C++ and CUDA sources, and private headers. `.cu` files are built when CUDA is on.
      hdrs: Headers that dependents may include too.
      cuda_srcs: Sources, C++ among them, that are built when CUDA is on, with its headers.
      nccl_srcs: The same, when NCCL is on.
      training_srcs: Sources, of any list, that are built only with the training APIs.
      interop_srcs: Sources, of any list, that are built only with full training.
      deps: Any targets with `CcInfo`. torch is implied.
      implementation_deps: Further `deps`, whose headers dependents do not get.
      cuda_deps: Further `implementation_deps` for the CUDA sources.
      data: As in `torch_cpu_library`.
      includes: As in `torch_cpu_library`.
      defines: As in `torch_cpu_library`.
      local_defines: As in `torch_cpu_library`.
      copts: As in `add_torch_libs`.
      cuda_copts: As in `add_torch_libs`.
      ptxasopts: As in `torch_cuda_library`.
      linkopts: Options for each link that reaches this target. Each item is one argument.
      additional_linker_inputs: As in `torch_cpu_library`.
      archs: As in `torch_cuda_library`.
      rdc: Whether device code is relocatable, so that it can call into other files and parts.
      cuda_rule: As in `add_torch_libs`.
      torch_target_version: As in `torch_cpu_library`.
      pch: As in `torch_cpu_library`.
      lean_headers: As in `torch_cpu_library`.
      **kwargs: Attributes that all rules have.
    """
    groups, errors = [group(srcs)], []
    if cuda_srcs or nccl_srcs or training_srcs or interop_srcs:
        sets = split_sources(
            owner_label(name),
            srcs = srcs,
            cpu_srcs = [],
            cuda_srcs = cuda_srcs,
            nccl_srcs = nccl_srcs,
            training_srcs = training_srcs,
            interop_srcs = interop_srcs,
        )
        groups, errors = sets.rest + sets.cuda, sets.errors

    deps = define_headers(name, hdrs, includes, defines, kwargs) + deps
    kinds = source_kinds(groups)
    may_have_cuda = cuda_srcs or nccl_srcs or "cu" in kinds or "opaque" in kinds
    torch_part(
        name = name,
        objects = define_objects(
            name,
            groups,
            deps + implementation_deps,
            kwargs,
            copts = copts,
            local_defines = stable_abi_defines(name, torch_target_version) + local_defines,
            pch = pch,
            lean_headers = lean_headers,
            cuda_deps = cuda_deps,
            cuda_options = cuda_options_of(archs, cuda_copts, ptxasopts, rdc, cuda_rule),
        ),
        deps = deps + [TORCH],
        implementation_deps = implementation_deps,
        cuda_deps = if_cuda(cuda_deps + ([TORCH_CUDA] if may_have_cuda else [])) + (if_nccl([NCCL]) if nccl_srcs else []),
        data = data,
        errors = errors,
        linkopts = linkopts,
        additional_linker_inputs = additional_linker_inputs,
        **kwargs
    )
