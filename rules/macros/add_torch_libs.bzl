"""The macro that makes all three parts from one list of sources."""

load(":macros/parts.bzl", "cuda_options_of", "default_soname", "define_extension", "define_library", "if_cuda", "only_with_cuda", "stable_abi_defines")
load(":macros/source_sets.bzl", "group", "split_sources")
load(":macros/sources.bzl", "DEFAULT", "TORCH_CUDA", "define_headers", "owner_label")

_NCCL = Label("//libs:nccl")

def add_torch_libs(
        name,
        srcs,
        *,
        hdrs = [],
        cpu_srcs = [],
        cuda_srcs = [],
        nccl_srcs = [],
        training_srcs = [],
        interop_srcs = [],
        extension = None,
        deps = [],
        cuda_deps = [],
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
      extension: The extension's target. By default `_<name>` if there is a CPU library, and
        otherwise `name`.
      deps: Any targets with `CcInfo`, for all three.
      cuda_deps: Further `deps` for the CUDA sources.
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

    def with_headers(groups):
        return [group(each.srcs + sets.headers, each.device, each.training) for each in groups]

    deps = define_headers(name, hdrs, includes, defines, kwargs) + deps
    extension = extension or ("_" + name if sets.cpu else name)
    module = (module_name or extension.replace("/", ".")).rpartition(".")[2]
    soname = soname or default_soname(name)
    link_attrs = {"additional_linker_inputs": additional_linker_inputs, "data": data, "errors": sets.errors, "family": owner_label(name), "linkopts": linkopts}
    compile_attrs = {
        "copts": copts,
        "cuda_defines": cuda_defines,
        "cuda_deps": cuda_deps,
        "follows_cuda": bool(cuda_defines),
        "lean_headers": lean_headers,
        "local_defines": ["TORCH_EXTENSION_NAME=" + module] + stable_abi_defines(name, torch_target_version) + local_defines,
    }
    cuda_options = cuda_options_of(archs, cuda_copts, ptxasopts, rdc) | ({"cuda_rule": cuda_rule} if cuda_rule else {})

    libraries, cuda_libraries = [], []
    if sets.cpu:
        link_deps = if_cuda(cuda_deps + [TORCH_CUDA]) if cuda_defines else []
        define_library(name, with_headers(sets.cpu), deps, link_deps, soname, link_attrs, kwargs, pch = pch or "torch", **compile_attrs)
        libraries = [":" + name]
    if sets.cuda:
        nccl = select({Label("//config:nccl_enabled"): [_NCCL], DEFAULT: []}) if nccl_srcs else []
        define_library(
            name + "_cuda",
            with_headers(sets.cuda),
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
        with_headers(sets.extension),
        deps,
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
    if not sets.cpu and extension != name:
        native.alias(name = name, actual = extension, **kwargs)
