"""The CPU library, the CUDA library and the extension, as macros of their own."""

load(":link/rules.bzl", "torch_python_extension", "torch_shared_library")
load(":macros/source_sets.bzl", "group")
load(":macros/sources.bzl", "CUDA_ENABLED", "DEFAULT", "TORCH", "TORCH_CUDA", "define_headers", "define_objects", "owner_label", "source_kinds")
load(":variants/variant.bzl", "requires_cuda")

def default_soname(name):
    """`lib<module>.<package>.<name>.so`: the same in every workspace, and no other library's."""
    parts = [native.module_name() or native.repository_name().lstrip("@")]
    parts += native.package_name().split("/") + name.removeprefix("lib").split("/")
    return "lib%s.so" % ".".join([part for part in parts if part])

def if_cuda(items):
    return select({CUDA_ENABLED: items, DEFAULT: []})

def if_nccl(items):
    return select({Label("//config:nccl_enabled"): items, DEFAULT: []})

def only_with_cuda(kwargs):
    return kwargs | {"target_compatible_with": kwargs.get("target_compatible_with", []) + requires_cuda()}

def cuda_options_of(archs, copts, ptxasopts, rdc, cuda_rule = None):
    options = {"archs": ";".join(archs) if type(archs) == "list" else archs, "cuda_copts": copts, "ptxasopts": ptxasopts, "rdc": rdc}
    return options | ({"cuda_rule": cuda_rule} if cuda_rule else {})

def define_library(name, groups, deps, link_deps, soname, link_attrs, kwargs, **compile_attrs):
    """Defines a shared library from groups of sources. `link_deps` are not compiled against."""
    torch_shared_library(
        name = name,
        objects = define_objects(name, groups, deps, kwargs, **compile_attrs),
        deps = deps + link_deps + [TORCH],
        soname = soname or default_soname(name),
        **(link_attrs | kwargs)
    )

def _version(name, attribute, text):
    parts = text.split(".")
    if len(parts) != 2 or not all([part.isdigit() for part in parts]):
        fail("%s: %s is %r. Write a major and a minor version, with a dot between." % (owner_label(name), attribute, text))
    return "".join([("0%x" % int(part))[-2:] for part in parts])

def define_extension(
        name,
        groups,
        deps,
        link_deps,
        link_attrs,
        kwargs,
        *,
        module_name,
        abi_suffix,
        py_limited_api,
        local_defines,
        pch,
        follows_cuda,
        cuda_deps,
        **compile_attrs):
    """Defines an extension from groups of sources.

    Args:
      name: The target.
      groups: A list of `group`s.
      deps: Targets to compile against and link.
      link_deps: Targets to link.
      link_attrs: Attributes of the link rule.
      kwargs: The user's common attributes.
      module_name: As in `torch_extension`.
      abi_suffix: As in `torch_extension`.
      py_limited_api: As in `torch_extension`.
      local_defines: As in `torch_extension`.
      pch: As in `torch_extension`.
      follows_cuda: As in `define_objects`.
      cuda_deps: As in `torch_extension`.
      **compile_attrs: For `define_objects`.
    """
    module_name = module_name or name.replace("/", ".")
    for part in module_name.split("."):
        if not part.replace("_", "x").isalnum() or part[0].isdigit():
            fail("%s: %r cannot be imported. Set module_name to ASCII identifiers joined by dots." % (owner_label(name), module_name))
    module = module_name.rpartition(".")[2]

    limited = ["Py_LIMITED_API=0x%s0000" % _version(name, "py_limited_api", py_limited_api)] if py_limited_api else []
    defines = ["TORCH_EXTENSION_NAME=" + module, "PyInit_%s=fatwood_module_init" % module]
    defines += limited or ["TORCH_API_INCLUDE_EXTENSION_H"]
    pch = pch or ("torch" if limited else "python")

    # C++ files beside a .cu file tend to include CUDA's headers, under a define or without one.
    follows_cuda = follows_cuda or "cu" in source_kinds(groups)
    compile_attrs |= {"cuda_deps": cuda_deps, "follows_cuda": follows_cuda, "local_defines": defines + local_defines, "pch": pch}
    objects = define_objects(name, groups, deps, kwargs, **compile_attrs)
    objects += define_objects(
        name + ".init",
        [group([Label("//rules:link/module_init.c")])],
        [],
        kwargs,
        copts = ["-w"],
        local_defines = limited + ["FATWOOD_MODULE=" + module],
        pch = "none",
        lean_headers = False,
    )

    kinds = source_kinds(groups)
    only_cuda = [kind for kind in kinds if kind != "header"] == ["cu"]
    link_deps = link_deps + if_cuda(cuda_deps + ([TORCH_CUDA] if follows_cuda or "opaque" in kinds else []))
    python = Label("//rules:python_api" if limited else "//libs:torch_python")
    torch_python_extension(
        name = name,
        module_name = module_name,
        py_limited_api = py_limited_api,
        suffix = ".so" if not abi_suffix else ".abi3.so" if limited else "",
        objects = objects,
        deps = deps + link_deps + [python],
        **(link_attrs | (only_with_cuda(kwargs) if only_cuda else kwargs))
    )

def stable_abi_defines(name, torch_target_version):
    if not torch_target_version:
        return []
    return ["TORCH_TARGET_VERSION=0x%s000000000000" % _version(name, "torch_target_version", torch_target_version)]

def torch_cpu_library(
        name,
        srcs = [],
        *,
        hdrs = [],
        deps = [],
        data = [],
        includes = [],
        defines = [],
        local_defines = [],
        copts = [],
        linkopts = [],
        additional_linker_inputs = [],
        soname = None,
        torch_target_version = None,
        pch = "torch",
        lean_headers = True,
        **kwargs):
    """A shared library of C and C++ that uses torch. It provides `CcInfo`.

    Args:
      name: The target's name.
      srcs: C and C++ sources, and private headers.
      hdrs: Headers that dependents may include too.
      deps: Any targets with `CcInfo`. torch is implied.
      data: Files needed at run time.
      includes: Include folders, relative to the package, for this target and its dependents.
      defines: Defines for this target and its dependents.
      local_defines: Defines for this target alone.
      copts: The compiler's options. Each item is one argument, and is never split.
      linkopts: The linker's options, likewise.
      additional_linker_inputs: Files that `linkopts` name with `$(location)`.
      soname: The file's name. By default `lib<module>.<package>.<name>.so`.
      torch_target_version: Such as "2.10": use only torch's stable ABI, as of that release.
      pch: The largest precompiled header to offer the sources: "none", "tensor", "aten",
        "library", "autograd", "torch", "python" or "full".
      lean_headers: Whether a file may skip the parts of `torch/extension.h` that it does not name.
      **kwargs: Attributes that all rules have.
    """
    define_library(
        name,
        [group(srcs)],
        define_headers(name, hdrs, includes, defines, kwargs) + deps,
        [],
        soname,
        {"additional_linker_inputs": additional_linker_inputs, "data": data, "linkopts": linkopts},
        kwargs,
        copts = copts,
        local_defines = stable_abi_defines(name, torch_target_version) + local_defines,
        pch = pch,
        lean_headers = lean_headers,
    )

def torch_cuda_library(
        name,
        srcs = [],
        *,
        hdrs = [],
        deps = [],
        data = [],
        includes = [],
        defines = [],
        local_defines = [],
        copts = [],
        host_copts = [],
        ptxasopts = [],
        linkopts = [],
        additional_linker_inputs = [],
        archs = "",
        rdc = False,
        soname = None,
        torch_target_version = None,
        pch = "torch",
        lean_headers = True,
        **kwargs):
    """A shared library of CUDA and C++. It provides `CcInfo`, and needs `--config=cuda`.

    Args:
      name: The target's name.
      srcs: CUDA, C and C++ sources, and private headers.
      hdrs: As in `torch_cpu_library`.
      deps: Any targets with `CcInfo`. torch's CUDA libraries and the CUDA runtime are implied.
      data: As in `torch_cpu_library`.
      includes: As in `torch_cpu_library`.
      defines: As in `torch_cpu_library`.
      local_defines: As in `torch_cpu_library`.
      copts: nvcc's options. The common ones are translated when clang compiles CUDA.
      host_copts: The C++ compiler's options, for C++ files and the host side of CUDA files.
      ptxasopts: The options of ptxas.
      linkopts: As in `torch_cpu_library`.
      additional_linker_inputs: As in `torch_cpu_library`.
      archs: The architectures, in any spelling of `--cuda_archs`, which they override.
      rdc: Whether device code is relocatable, so that it can call into other files and into
        direct dependencies with `rdc`. Those dependencies become part of this library.
      soname: As in `torch_cpu_library`.
      torch_target_version: As in `torch_cpu_library`.
      pch: As in `torch_cpu_library`.
      lean_headers: As in `torch_cpu_library`.
      **kwargs: Attributes that all rules have.
    """
    define_library(
        name,
        [group(srcs, "cuda")],
        define_headers(name, hdrs, includes, defines, kwargs) + deps,
        [TORCH_CUDA],
        soname,
        {"additional_linker_inputs": additional_linker_inputs, "data": data, "linkopts": linkopts},
        only_with_cuda(kwargs),
        copts = host_copts,
        local_defines = stable_abi_defines(name, torch_target_version) + local_defines,
        pch = pch,
        lean_headers = lean_headers,
        cuda_options = cuda_options_of(archs, copts, ptxasopts, rdc),
    )

def torch_extension(
        name,
        srcs = [],
        *,
        hdrs = [],
        deps = [],
        data = [],
        includes = [],
        local_defines = [],
        copts = [],
        linkopts = [],
        additional_linker_inputs = [],
        module_name = None,
        imports = [],
        abi_suffix = True,
        py_limited_api = None,
        torch_target_version = None,
        cuda_defines = [],
        cuda_deps = [],
        cuda_copts = [],
        ptxasopts = [],
        archs = "",
        rdc = False,
        pch = None,
        lean_headers = True,
        **kwargs):
    """A Python extension module. It provides `PyInfo`, with torch as a dependency.

    The sources may use `PYBIND11_MODULE`, write their own `PyInit_*`, or only register operators.
    In each case the module can be imported or given to `torch.ops.load_library`.

    Args:
      name: The target's name.
      srcs: C, C++ and CUDA sources, and headers. `.cu` files are built when CUDA is on.
      hdrs: Further headers.
      deps: Any targets with `CcInfo`.
      data: As in `torch_cpu_library`.
      includes: As in `torch_cpu_library`.
      local_defines: As in `torch_cpu_library`.
      copts: As in `torch_cpu_library`.
      linkopts: As in `torch_cpu_library`.
      additional_linker_inputs: As in `torch_cpu_library`.
      module_name: The module's name, by default the target's. Dots put it in a subfolder.
      imports: Folders to add to `sys.path`, as in `py_library`. `module_name` is relative to the
        first, or else to this package.
      abi_suffix: Whether the file's name has Python's ABI tag, or ends in `.so` alone.
      py_limited_api: Such as "3.10": use only Python's stable ABI (abi3), as of that release.
      torch_target_version: As in `torch_cpu_library`.
      cuda_defines: Defines such as `WITH_CUDA` for when CUDA is on. They cost a second compile.
      cuda_deps: Further `deps` for when CUDA is on.
      cuda_copts: As `copts` in `torch_cuda_library`.
      ptxasopts: As in `torch_cuda_library`.
      archs: As in `torch_cuda_library`.
      rdc: As in `torch_cuda_library`.
      pch: As in `torch_cpu_library`. By default "python".
      lean_headers: As in `torch_cpu_library`.
      **kwargs: Attributes that all rules have.
    """
    define_extension(
        name,
        [group(srcs)],
        define_headers(name, hdrs, includes, [], kwargs) + deps,
        [],
        {"additional_linker_inputs": additional_linker_inputs, "data": data, "imports": imports, "linkopts": linkopts, "torch_target_version": torch_target_version},
        kwargs,
        module_name = module_name,
        abi_suffix = abi_suffix,
        py_limited_api = py_limited_api,
        copts = copts,
        local_defines = stable_abi_defines(name, torch_target_version) + local_defines,
        pch = pch,
        lean_headers = lean_headers,
        follows_cuda = bool(cuda_defines or cuda_deps),
        cuda_defines = cuda_defines,
        cuda_deps = cuda_deps,
        cuda_options = cuda_options_of(archs, cuda_copts, ptxasopts, rdc),
    )
