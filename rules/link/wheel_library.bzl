"""Libraries and headers of a lock, as `CcInfo`."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":compile/command_line.bzl", "OVERLAY_ATTRS", "torch_headers")
load(":cuda/toolkit.bzl", "cuda_include_dirs")
load(":link/closure.bzl", "UsesTorchInfo")
load(":link/rpaths.bzl", "rpaths_from_anywhere")
load(":repositories/distributions.bzl", "DISTRIBUTION_ATTRS", "TorchInfo")
load(":variants/variant.bzl", "to_shared")

# Starts the flags that only plain rules need. Ours know where they are, and leave them out.
ANYWHERE = "-Wl,--disable-new-dtags,-rpath,"

def is_from_wheel(file):
    return "/site-packages/" in file.path or "/cuda_home/" in file.path or "/locked_lib/" in file.path

def link_flags(files, keep_needed):
    """Flags that link shared libraries by path, whatever the linker's default for --as-needed."""
    state = "-Wl,--push-state," + ("--no-as-needed" if keep_needed else "--as-needed")
    return [state] + [file.path for file in files] + ["-Wl,--pop-state"] if files else []

def _compilation_context(ctx):
    if ctx.file.cuda_headers:
        return cc_common.create_compilation_context(
            headers = depset([ctx.file.cuda_headers]),
            system_includes = depset(cuda_include_dirs(ctx.file.cuda_headers)),
        )
    headers = torch_headers(ctx)
    return cc_common.create_compilation_context(
        headers = depset(headers.files),
        includes = depset(headers.first),
        system_includes = depset(headers.last),
    )

def _wheel_library_impl(ctx):
    torch = ctx.attr._torch[TorchInfo]
    missing = [name for name in ctx.attr.needed + ctx.attr.as_needed if name not in torch.libraries]
    if missing:
        fail("%s: torch %s comes without %s. Build without --config=cuda, or use a CUDA build of torch, such as a lock's cuda_file." %
             (ctx.label, torch.version, " or ".join(missing)))
    needed, optional = [[torch.libraries[name] for name in names] for names in (ctx.attr.needed, ctx.attr.as_needed)]
    flags = link_flags(needed, True) + link_flags(optional + ctx.files.stand_in, False)
    folders = {file.dirname: file for file in needed + optional}
    flags += [ANYWHERE + ":".join(rpaths_from_anywhere(ctx, folders.values()))] if folders else []
    own = CcInfo(
        compilation_context = _compilation_context(ctx),
        linking_context = cc_common.create_linking_context(linker_inputs = depset([cc_common.create_linker_input(
            owner = ctx.label,
            user_link_flags = flags,
            additional_inputs = depset(needed + optional + ctx.files.stand_in),
        )])),
    )
    return [
        cc_common.merge_cc_infos(direct_cc_infos = [own], cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]),
        DefaultInfo(runfiles = ctx.runfiles(torch.runtime)),
    ] + ([] if ctx.file.cuda_headers else [UsesTorchInfo()])

wheel_library = rule(
    implementation = _wheel_library_impl,
    attrs = DISTRIBUTION_ATTRS | OVERLAY_ATTRS | {
        "as_needed": attr.string_list(doc = "Libraries of `TorchInfo`, linked if they are used."),
        "cuda_headers": attr.label(allow_single_file = True, doc = "Offered in place of torch's."),
        "deps": attr.label_list(providers = [CcInfo]),
        "needed": attr.string_list(doc = "Libraries that are always loaded, for what they register."),
        "stand_in": attr.label(cfg = to_shared, doc = "A library that is linked and never loaded."),
    },
)

def _locked_libraries_impl(ctx):
    libraries, include = ctx.files.libraries, ctx.file.include
    flags = link_flags(libraries, False) + ([ANYWHERE + ":".join(rpaths_from_anywhere(ctx, libraries[:1]))] if libraries else [])
    return [
        CcInfo(
            compilation_context = cc_common.create_compilation_context(
                headers = depset([include]),
                system_includes = depset([include.path + folder for folder in ctx.attr.folders]),
            ),
            linking_context = cc_common.create_linking_context(linker_inputs = depset([
                cc_common.create_linker_input(owner = ctx.label, user_link_flags = flags, additional_inputs = depset(libraries)),
            ])),
        ),
        DefaultInfo(runfiles = ctx.runfiles(libraries)),
    ]

locked_libraries = rule(
    doc = "A lock's group `libraries`. Each is linked if it is used.",
    implementation = _locked_libraries_impl,
    attrs = {
        "folders": attr.string_list(doc = "What follows the path of `include` in each include folder."),
        "include": attr.label(allow_single_file = True),
        "libraries": attr.label_list(allow_files = True),
    },
)

def numpy_folder(ctx):
    """Where numpy's headers and Cython's declarations of them are, for a rule with `DISTRIBUTION_ATTRS`."""
    return ctx.attr._torch[TorchInfo].include.path + "/numpy"

def _numpy_headers_impl(ctx):
    headers = depset([ctx.attr._torch[TorchInfo].include])
    return [CcInfo(compilation_context = cc_common.create_compilation_context(headers = headers, system_includes = depset([numpy_folder(ctx)])))]

numpy_headers = rule(implementation = _numpy_headers_impl, attrs = DISTRIBUTION_ATTRS)
