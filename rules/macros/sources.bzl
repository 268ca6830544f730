"""Defines the helper targets that compile the sources of a library, extension or test."""

load(":compile/headers.bzl", "headers")
load(":compile/objects.bzl", "CXX_SUFFIXES", "torch_objects")
load(":compile/pch.bzl", "TIERS")
load(":cuda/foreign.bzl", "foreign_objects")
load(":macros/source_sets.bzl", "group", "is_header")
load(":variants/variant.bzl", "condition")

TORCH = Label("//libs:torch")
TORCH_CUDA = Label("//libs:torch_cuda")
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

def has_cuda_sources(groups):
    """Whether any of the groups lists a .cu file."""
    return any([_is_cu(src) for each in groups if type(each.srcs) == "list" for src in each.srcs])

def _is_cu(src):
    return str(src).endswith(".cu")

def _by_compiler(each):
    """Splits a group into (group, whether it needs the CUDA compiler)."""
    is_cuda = each.device != "cpu"
    if type(each.srcs) != "list":
        return [(each, is_cuda)]
    labels = [native.package_relative_label(src) for src in each.srcs]
    private = [label for label in labels if is_header(label)]

    # A filegroup or a rule in a CUDA library may yield .cu files.
    cu = [
        label
        for label in labels
        if _is_cu(label) or (is_cuda and label not in private and not label.name.endswith(CXX_SUFFIXES + (".c",)))
    ]
    others = [label for label in labels if label not in cu and label not in private]
    return (
        ([(group(others + private, each.device, each.training), False)] if others else []) +
        ([(group(cu + private, each.device if is_cuda else "cuda", each.training), True)] if cu else [])
    )

def _cuda_attrs(options):
    wants_native = type(options["archs"]) != "string" or "native" in options["archs"].lower()
    return options | {
        "cuda": True,
        "cuda_pch": select({Label("//rules:cuda_clang"): Label("//rules:cuda_pch_native" if wants_native else "//rules:cuda_pch"), DEFAULT: None}),
        "local_gpu": Label("@fatwood_local_gpu//:gpu" if wants_native else "//rules:gpu_if_asked"),
        "toolkit": Label("//rules:cuda"),
    }

def _define_pair(name, **attrs):
    torch_objects(name = name + ".shared", **attrs)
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
      cuda_defines: Defines that the sources get when CUDA is on.
      cuda_deps: Further `deps` for sources that are only built with CUDA.
      cuda_options: `archs`, `cuda_copts`, `ptxasopts`, `rdc` and any `cuda_rule`, if there may be
        .cu files.

    Returns:
      The value for the link's `objects`, which follows the variant.
    """
    if type(pch) == "string" and pch not in ["none"] + TIERS:
        fail("%s: pch is %r. It can be none, %s." % (owner_label(name), pch, ", ".join(TIERS)))
    attrs = helper_attrs(kwargs) | {"copts": copts, "lean_headers": lean_headers, "owner": owner_label(name), "pch": pch}
    with_cuda = attrs | {"deps": deps + cuda_deps + [TORCH_CUDA], "local_defines": local_defines + cuda_defines}

    # C++ files beside a .cu file tend to include CUDA's headers, under a define or without one.
    follows_cuda = bool(cuda_defines) or (bool(cuda_options) and has_cuda_sources(groups))
    objects = []
    for each, is_cu in [part for whole in groups for part in _by_compiler(whole)]:
        helper = "_%s.%s_%s" % (name, each.device, each.training)
        choices = {}
        if is_cu and cuda_options and "cuda_rule" in cuda_options:
            foreign_objects(helper + "_cu", each.srcs, with_cuda, cuda_options, **helper_attrs(kwargs))
            choices[each.device] = [":%s_cu" % helper]
        elif is_cu and cuda_options:
            choices[each.device] = _define_pair(helper + "_cu", srcs = each.srcs, **(with_cuda | _cuda_attrs(cuda_options)))
        elif is_cu:
            # Reports the misplaced file during analysis.
            choices["cpu"] = _define_pair(helper + "_cu", srcs = each.srcs, **attrs)
        elif each.device != "cpu":
            choices[each.device] = _define_pair(helper, srcs = each.srcs, **with_cuda)
        else:
            choices["cpu"] = _define_pair(helper, srcs = each.srcs, deps = deps, local_defines = local_defines, **attrs)
            if follows_cuda:
                choices["cuda"] = _define_pair(helper + "_with_cuda", srcs = each.srcs, **with_cuda)
        objects += select({DEFAULT: []} | {condition(device, each.training): value for device, value in choices.items()})
    return objects
