"""The macro that makes all three parts from one list of sources."""

load(":macros/binaries.bzl", "cuda_options_of", "default_soname", "define_extension", "define_library", "if_cuda", "if_nccl", "only_with_cuda", "stable_abi_defines")
load(":macros/source_sets.bzl", "names_of", "split_sources")
load(":macros/sources.bzl", "NCCL", "TORCH_CUDA", "define_headers", "owner_label")

def add_torch_libs(
        name,
        srcs = [],
        *,
        hdrs = [],
        cpu_srcs = [],
        cuda_srcs = [],
        nccl_srcs = [],
        training_srcs = [],
        interop_srcs = [],
        parts = [],
        extension = None,
        deps = [],
        cuda_deps = [],
        extension_deps = [],
        data = [],
        includes = [],
        defines = [],
        local_defines = [],
        cuda_defines = [],
        copts = [],
        cuda_copts = [],
        ptxasopts = [],
        linkopts = [],
        additional_linker_inputs = [],
        archs = "",
        rdc = False,
        cuda_rule = None,
        soname = None,
        module_name = None,
        imports = [],
        abi_suffix = True,
        py_limited_api = None,
        torch_target_version = None,
        pch = None,
        lean_headers = True,
        **kwargs):
    """Defines a CPU library, a CUDA library and a Python extension.

    The extension gets the sources that the libraries do not take, and loads both libraries. With
    only `name` and `srcs` there are no libraries, and `:name` is the extension.

    Args:
      name: The CPU library. The CUDA library is `<name>_cuda`.
      srcs: All the C, C++ and CUDA sources.
      hdrs: The headers.
      cpu_srcs: The sources of the CPU library.
      cuda_srcs: The sources of the CUDA library, which is built when CUDA is on.
      nccl_srcs: Sources of the CUDA library that are built only when NCCL is on.
      training_srcs: Sources, of any of the three, that are built only with the training APIs.
      interop_srcs: Sources, of any of the three, that are built only with full training.
      parts: `torch_cc_library` targets. With all that they depend on, their C++ goes into the CPU
        library and their CUDA into the CUDA library. With any, both libraries are defined.
      extension: The extension's target. By default `_<name>` if there is a CPU library, and
        otherwise `name`.
      deps: Any targets with `CcInfo`, for all three.
      cuda_deps: Further `deps` for the CUDA sources.
      extension_deps: Further `deps` for the extension, such as parts with bindings.
      data: As in `torch_cpu_library`.
      includes: As in `torch_cpu_library`.
      defines: As in `torch_cpu_library`.
      local_defines: As in `torch_cpu_library`.
      cuda_defines: As in `torch_extension`.
      copts: The C++ compiler's options, for C++ files and the host side of CUDA files.
      cuda_copts: As `copts` in `torch_cuda_library`.
      ptxasopts: As in `torch_cuda_library`.
      linkopts: As in `torch_cpu_library`.
      additional_linker_inputs: As in `torch_cpu_library`.
      archs: As in `torch_cuda_library`.
      rdc: As in `torch_cuda_library`.
      cuda_rule: rules_cuda's `cuda_library`, to compile .cu files with that and its toolkit,
        flags and spelling of `archs`.
      soname: The CPU library's file name. The CUDA library's has `_cuda` before `.so`.
      module_name: As in `torch_extension`.
      imports: As in `torch_extension`.
      abi_suffix: As in `torch_extension`.
      py_limited_api: As in `torch_extension`.
      torch_target_version: As in `torch_cpu_library`.
      pch: As in `torch_cpu_library`. By default "python" for the extension, else "torch".
      lean_headers: As in `torch_cpu_library`.
      **kwargs: Attributes that all rules have.
    """
    sets = split_sources(
        owner_label(name),
        srcs = srcs,
        cpu_srcs = cpu_srcs,
        cuda_srcs = cuda_srcs,
        nccl_srcs = nccl_srcs,
        training_srcs = training_srcs,
        interop_srcs = interop_srcs,
    )
    errors = sets.errors
    if not (sets.rest or parts or extension_deps):
        errors = errors + ["%s: no source is left for the extension%s. Add its bindings to srcs, or use torch_cpu_library alone." % (
            owner_label(name),
            ", because the libraries take all of " + names_of(sets.in_libraries) if sets.cpu or sets.cuda else "",
        )]

    deps = define_headers(name, hdrs, includes, defines, kwargs) + parts + deps
    has_cpu_library = sets.cpu or parts
    extension = extension or ("_" + name if has_cpu_library else name)
    module = (module_name or extension.replace("/", ".")).rpartition(".")[2]
    soname = soname or default_soname(name)
    link_attrs = {"additional_linker_inputs": additional_linker_inputs, "data": data, "errors": errors, "family": owner_label(name), "linkopts": linkopts}
    compile_attrs = {
        "copts": copts,
        "cuda_defines": cuda_defines,
        "cuda_deps": cuda_deps,
        "follows_cuda": bool(cuda_defines),
        "lean_headers": lean_headers,
        "local_defines": ["TORCH_EXTENSION_NAME=" + module] + stable_abi_defines(name, torch_target_version) + local_defines,
    }
    cuda_options = cuda_options_of(archs, cuda_copts, ptxasopts, rdc, cuda_rule)

    libraries, cuda_libraries = [], []
    if has_cpu_library:
        link_deps = if_cuda(cuda_deps + [TORCH_CUDA]) if cuda_defines else []
        cpu_link_attrs = link_attrs | {"leaves_cuda": not cuda_defines}
        define_library(name, sets.cpu, deps, link_deps, soname, cpu_link_attrs, kwargs, pch = pch or "torch", **compile_attrs)
        libraries = [":" + name]
    if sets.cuda or parts:
        nccl = if_nccl([NCCL]) if nccl_srcs else []
        define_library(
            name + "_cuda",
            sets.cuda,
            deps,
            libraries + cuda_deps + [TORCH_CUDA] + nccl,
            "_cuda.so".join(soname.rsplit(".so", 1)),
            link_attrs,
            only_with_cuda(kwargs),
            pch = pch or "torch",
            cuda_options = cuda_options,
            **compile_attrs
        )
        cuda_libraries = [":%s_cuda" % name]

    define_extension(
        extension,
        sets.rest,
        deps + extension_deps,
        libraries + if_cuda(cuda_libraries),
        link_attrs | {"imports": imports, "torch_target_version": torch_target_version},
        kwargs,
        module_name = module_name,
        abi_suffix = abi_suffix,
        py_limited_api = py_limited_api,
        pch = pch,
        cuda_options = cuda_options,
        **compile_attrs
    )
    if not has_cpu_library and extension != name:
        native.alias(name = name, actual = extension, **kwargs)
