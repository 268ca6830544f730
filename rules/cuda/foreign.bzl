"""Compiles .cu files through rules_cuda's `cuda_library`, which the user passes in."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":compile/objects.bzl", "ObjectsInfo")
load(":cuda/flags.bzl", "NVCC_FLAGS")

def _own_archives_impl(ctx):
    # Its dependencies are linked by our own targets, and its CUDA runtime would be a second one.
    inputs = ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
    libraries = [library for item in inputs if item.owner == ctx.attr.library.label for library in item.libraries]
    return [ObjectsInfo(
        objects = [],
        archives = [library.pic_static_library or library.static_library for library in libraries],
        for_cuda = True,
        read = depset(),
        recipe = None,
        sources = [],
        device_link = None,
    )]

_own_archives = rule(implementation = _own_archives_impl, attrs = {"library": attr.label(providers = [CcInfo])})

def foreign_objects(name, srcs, compile_attrs, options, **kwargs):
    """Defines a target that stands in for a `torch_objects`.

    Args:
      name: Its name.
      srcs: The .cu files and private headers.
      compile_attrs: Has `copts`, `deps` and `local_defines`.
      options: The result of `cuda_options_of`.
      **kwargs: Attributes that all rules have.
    """
    options["cuda_rule"](
        name = name + ".library",
        srcs = srcs,
        deps = compile_attrs["deps"],
        copts = ["-std=c++20"] + NVCC_FLAGS + options["cuda_copts"],
        host_copts = compile_attrs["copts"],
        local_defines = compile_attrs["local_defines"],
        ptxasopts = options["ptxasopts"],
        rdc = options["rdc"],
        **(kwargs | ({"archs": [options["archs"]]} if options["archs"] else {}))
    )
    _own_archives(name = name, library = name + ".library", **kwargs)
