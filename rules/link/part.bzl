"""The rule behind `torch_cc_library`: compiled code that waits for a link."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":compile/command_line.bzl", "configure_features")
load(":compile/objects.bzl", "ObjectsInfo")
load(":compile/options.bzl", "expand")
load(":daily/debugger.bzl", "source_runfiles")
load(":link/closure.bzl", "PartInfo")

def _linker_input(ctx, owner, groups):
    """It is linked whole, since a file may only register operators, which nothing refers to."""
    common = {"actions": ctx.actions, "alwayslink": True, "cc_toolchain": find_cc_toolchain(ctx), "feature_configuration": configure_features(ctx)}
    libraries = [cc_common.create_library_to_link(pic_static_library = archive, **common) for group in groups for archive in group.archives]
    objects = [file for group in groups for file in group.objects]
    if objects:
        _, outputs = cc_common.create_linking_context_from_compilation_outputs(
            name = owner.name,
            compilation_outputs = cc_common.create_compilation_outputs(pic_objects = depset(objects)),
            disallow_dynamic_library = True,
            **common
        )
        libraries.append(outputs.library_to_link)
    return cc_common.create_linker_input(owner = owner, libraries = depset(libraries))

def _part_impl(ctx):
    if ctx.attr.errors:
        fail("\n".join(ctx.attr.errors))
    groups = [target[ObjectsInfo] for target in ctx.attr.objects]
    cuda_half = ctx.label.same_package_label(ctx.label.name + ".cuda")
    own = [
        _linker_input(ctx, cuda_half, [group for group in groups if group.for_cuda]),
        _linker_input(ctx, ctx.label, [group for group in groups if not group.for_cuda]),
    ]

    # Apart from the code, since they may name a library that the code of either half needs.
    options = cc_common.create_linker_input(
        owner = ctx.label,
        user_link_flags = expand(ctx, "linkopts", ctx.attr.additional_linker_inputs),
        additional_inputs = depset(ctx.files.additional_linker_inputs),
    )
    deps = ctx.attr.deps + ctx.attr.implementation_deps + ctx.attr.cuda_deps
    below = [dep[CcInfo].linking_context.linker_inputs for dep in deps]
    archives = [library.pic_static_library or library.static_library for item in own for library in item.libraries]
    return [
        DefaultInfo(
            files = depset(archives),
            runfiles = ctx.runfiles(ctx.files.data).merge_all([source_runfiles(ctx, groups)] + [dep[DefaultInfo].default_runfiles for dep in deps + ctx.attr.data]),
        ),
        CcInfo(
            # The same in every variant, so that dependents' C++ compiles once.
            compilation_context = cc_common.merge_compilation_contexts(
                compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
            ),
            linking_context = cc_common.create_linking_context(linker_inputs = depset(own + [options], transitive = below, order = "topological")),
        ),
        PartInfo(cuda_half = cuda_half, device_parts = [group.device_link for group in groups if group.device_link]),
    ]

torch_part = rule(
    implementation = _part_impl,
    attrs = {
        "additional_linker_inputs": attr.label_list(allow_files = True),
        "cuda_deps": attr.label_list(providers = [CcInfo], doc = "Empty unless CUDA is on."),
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(providers = [CcInfo]),
        "errors": attr.string_list(doc = "What the macro found wrong, reported during analysis."),
        "implementation_deps": attr.label_list(providers = [CcInfo]),
        "linkopts": attr.string_list(),
        "objects": attr.label_list(providers = [ObjectsInfo]),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
    provides = [CcInfo],
)
