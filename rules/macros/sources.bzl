"""Defines the helper targets that compile the sources of a library, extension or test."""

load(":compile/headers.bzl", "headers")
load(":compile/objects.bzl", "CXX_SUFFIXES", "torch_objects")
load(":compile/pch.bzl", "TIERS")
load(":cuda/foreign.bzl", "foreign_objects")
load(":macros/source_sets.bzl", "is_header")
load(":variants/python.bzl", "in_a_matrix")
load(":variants/variant.bzl", "condition")

TORCH = Label("//libs:torch")
TORCH_CUDA = Label("//libs:torch_cuda")
NCCL = Label("//libs:nccl")
CUDA_ENABLED = Label("//config:cuda_enabled")
DEFAULT = "//conditions:default"

def owner_label(name):
    label = str(native.package_relative_label(name))
    return label.lstrip("@") if label.lstrip("@").startswith("//") else label

def helper_attrs(kwargs):
    """The common attributes for a helper of a target that has `kwargs`."""
    attrs = {key: kwargs[key] for key in ("exec_properties", "features", "testonly") if key in kwargs}
    return attrs | {"tags": sorted({tag: None for tag in kwargs.get("tags", []) + ["manual"]}), "visibility": ["//visibility:private"]}

def define_headers(name, hdrs, includes, defines, kwargs):
    """Defines the target with `name`'s headers, and returns a list of it."""
    helper = "_%s.headers" % name
    headers(name = helper, owner = owner_label(name), hdrs = hdrs, includes = includes, defines = defines, **helper_attrs(kwargs))
    return [":" + helper]

def _kind(src):
    """cu, cxx, header, or opaque for a label that may stand for any of them."""
    label = native.package_relative_label(src)
    if label.name.endswith(CXX_SUFFIXES + (".c",)):
        return "cxx"
    return "cu" if label.name.endswith(".cu") else "header" if is_header(label) else "opaque"

# buildifier: disable=unnamed-macro
def source_kinds(groups):
    """The kinds of source that the groups list, as the keys of a dict. A `select` is opaque."""
    return {kind: None for each in groups for kind in ([_kind(s) for s in each.srcs] if type(each.srcs) == "list" else ["opaque"])}

def _for_compiler(each, kind):
    """The sources of a group that the compiler for `kind` has to see, or None."""
    if type(each.srcs) != "list":
        return each.srcs
    kinds = source_kinds([each])
    if kind not in kinds and "opaque" not in kinds:
        return None
    return [src for src in each.srcs if _kind(src) in (kind, "header", "opaque")]

def _cuda_attrs(options):
    wants_native = type(options["archs"]) != "string" or "native" in options["archs"].lower()
    return options | {
        "cuda_pch": select({Label("//rules:cuda_clang"): Label("//rules:cuda_pch_native" if wants_native else "//rules:cuda_pch"), DEFAULT: None}),
        "local_gpu": Label("@fatwood_local_gpu//:gpu" if wants_native else "//rules:gpu_if_asked"),
        "only": "cu",
        "toolkit": Label("//rules:cuda"),
    }

def _define_pair(name, **attrs):
    torch_objects(name = name + ".own_python", **attrs)
    torch_objects(name = name + ".shared", own_python = in_a_matrix(name + ".own_python"), **attrs)
    torch_objects(name = name, shared = name + ".shared", **attrs)
    return [":" + name]

def define_objects(
        name,
        groups,
        deps,
        kwargs,
        *,
        copts,
        local_defines,
        pch,
        lean_headers,
        follows_cuda = False,
        cuda_defines = [],
        cuda_deps = [],
        cuda_options = None):
    """Defines the targets that compile `groups`.

    Args:
      name: The user's target.
      groups: A list of `group`s.
      deps: Targets with the headers that the sources may include.
      kwargs: The user's common attributes.
      copts: Options for the C++ compiler.
      local_defines: Defines.
      pch: The largest precompiled header to offer, or "none".
      lean_headers: Whether unused parts of torch's umbrella headers may be left out.
      follows_cuda: Whether C++ sources are compiled again when CUDA is on, with its headers.
      cuda_defines: Defines for sources that are compiled with CUDA's headers.
      cuda_deps: Further `deps` for those sources.
      cuda_options: `archs`, `cuda_copts`, `ptxasopts`, `rdc` and any `cuda_rule`, if there may be
        .cu files.

    Returns:
      The value for the link's `objects`, which follows the variant.
    """
    if type(pch) == "string" and pch not in ["none"] + TIERS:
        fail("%s: pch is %r. It can be none, %s." % (owner_label(name), pch, ", ".join(TIERS)))
    attrs = helper_attrs(kwargs) | {"copts": copts, "lean_headers": lean_headers, "owner": owner_label(name), "pch": pch}
    with_cuda = attrs | {"deps": deps + cuda_deps + [TORCH_CUDA], "for_cuda": True, "local_defines": local_defines + cuda_defines}

    objects = []
    for each in groups:
        helper = "_%s.%s_%s" % (name, each.device, each.training)
        choices = {}
        srcs = _for_compiler(each, "cxx") if cuda_options else each.srcs
        cxx = {"only": "cxx" if cuda_options else "", "srcs": srcs}
        if srcs and each.device == "cpu":
            choices["cpu"] = _define_pair(helper, deps = deps, local_defines = local_defines, **(attrs | cxx))
        if srcs and (each.device != "cpu" or follows_cuda):
            choices["cuda" if choices else each.device] = _define_pair(helper + "_with_cuda", **(with_cuda | cxx))
        objects += _when(choices, each.training)

        srcs = _for_compiler(each, "cu") if cuda_options else None
        if srcs:
            if "cuda_rule" in cuda_options:
                foreign_objects(helper + "_cu", srcs, with_cuda, cuda_options, **helper_attrs(kwargs))
            else:
                _define_pair(helper + "_cu", srcs = srcs, **(with_cuda | _cuda_attrs(cuda_options)))
            objects += _when({"cuda" if each.device == "cpu" else each.device: [":%s_cu" % helper]}, each.training)
    return objects

def _when(by_device, training):
    return select({DEFAULT: []} | {condition(device, training): value for device, value in by_device.items()})
