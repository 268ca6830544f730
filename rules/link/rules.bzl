"""The three things that get linked: a library, an extension and a program."""

load("@bazel_skylib//lib:paths.bzl", "paths")
load("@bazel_skylib//rules:common_settings.bzl", "BuildSettingInfo")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("@rules_python//python:py_info.bzl", "PyInfo")
load(":compile/command_line.bzl", "configure_features")
load(":link/link.bzl", "LINK_ATTRS", "link")
load(":link/wheel_library.bzl", "link_flags")
load(":repositories/distributions.bzl", "PythonInfo")
load(":variants/python.bzl", "MATRIX_PYTHON")

ExtensionInfo = provider(doc = "A Python extension.", fields = ["file", "import_name", "py_limited_api", "torch_target_version"])

# All our libraries are linked into this one folder under _solib, which unique SONAMEs allow.
_SOLIB = "fatwood"

def _shared_library_impl(ctx):
    output = ctx.actions.declare_file(ctx.attr.soname)
    library = cc_common.create_library_to_link(
        actions = ctx.actions,
        cc_toolchain = find_cc_toolchain(ctx),
        feature_configuration = configure_features(ctx),
        dynamic_library = output,
        dynamic_library_symlink_path = _SOLIB + "/" + output.basename,
    )
    link_to_it = library.dynamic_library
    linked = link(ctx, output, soname = output.basename, linked_in = paths.dirname(link_to_it.short_path))
    own = cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset([library]),
        user_link_flags = link_flags([link_to_it], keep_needed = True),
        additional_inputs = depset([link_to_it]),
    )
    return [
        DefaultInfo(files = depset([output]), runfiles = linked.runfiles.merge(ctx.runfiles([link_to_it]))),
        CcInfo(
            compilation_context = cc_common.merge_compilation_contexts(
                compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
            ),
            linking_context = cc_common.create_linking_context(linker_inputs = depset([own] + linked.linker_inputs, order = "topological")),
        ),
        linked.closure,
    ]

torch_shared_library = rule(
    implementation = _shared_library_impl,
    attrs = LINK_ATTRS | {"soname": attr.string(mandatory = True)},
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
    provides = [CcInfo],
)

_PYTHON = "@bazel_tools//tools/python:toolchain_type"

def _check_python(ctx):
    """Fails if the Python toolchain says that it has another version than torch's."""
    runtime = getattr(ctx.toolchains[_PYTHON], "py3_runtime", None)
    info = getattr(runtime, "interpreter_version_info", None)
    wanted = ctx.attr._python[PythonInfo].version
    if not ctx.attr._matrix_python[BuildSettingInfo].value and getattr(info, "minor", None) and "%s.%s" % (info.major, info.minor) != wanted:
        fail("%s: the Python toolchain is %s.%s, and torch is for Python %s. Change the toolchain, or choose a torch for it in MODULE.bazel." %
             (ctx.label, info.major, info.minor, wanted))

def _extension_impl(ctx):
    _check_python(ctx)
    python = ctx.attr._python[PythonInfo]
    suffix = ctx.attr.suffix or python.platform["endings"]["extension"].format(python.version.replace(".", ""))
    roots = [paths.normalize(folder) for folder in ctx.attr.imports]
    path = paths.normalize(paths.join((roots or ["."])[0], *ctx.attr.module_name.split(".")))
    if path.startswith("../"):
        # The root is above this package, and the module's name leads back into it.
        whole = paths.normalize(paths.join(ctx.label.package, path))
        if not whole.startswith(ctx.label.package + "/"):
            fail("%s: module_name and imports put the module at %s, outside its package." % (ctx.label, whole))
        path = paths.relativize(whole, ctx.label.package)
    output = ctx.actions.declare_file(path + suffix)
    linked = link(ctx, output, module = ctx.attr.module_name.rpartition(".")[2])

    torch = ctx.attr._site_packages
    package = paths.join(ctx.label.workspace_name or ctx.workspace_name, ctx.label.package)
    return [
        DefaultInfo(files = depset([output]), runfiles = linked.runfiles.merge(torch[DefaultInfo].default_runfiles)),
        ExtensionInfo(
            file = output,
            import_name = ctx.attr.module_name if roots else ".".join(paths.join(ctx.label.package, path).split("/")),
            py_limited_api = ctx.attr.py_limited_api,
            torch_target_version = ctx.attr.torch_target_version,
        ),
        PyInfo(
            transitive_sources = torch[PyInfo].transitive_sources,
            imports = depset([paths.normalize(paths.join(package, root)) for root in roots], transitive = [torch[PyInfo].imports]),
            uses_shared_libraries = True,
        ),
        linked.closure,
    ]

torch_python_extension = rule(
    implementation = _extension_impl,
    attrs = LINK_ATTRS | {
        "imports": attr.string_list(),
        "module_name": attr.string(mandatory = True),
        "py_limited_api": attr.string(),
        "suffix": attr.string(doc = "By default, that of the locked Python."),
        "torch_target_version": attr.string(),
        "_matrix_python": attr.label(default = MATRIX_PYTHON),
        "_site_packages": attr.label(default = Label("@fatwood_torch//:site_packages")),
    },
    fragments = ["cpp"],
    toolchains = use_cc_toolchain() + [config_common.toolchain_type(_PYTHON, mandatory = False)],
    provides = [PyInfo],
)

def _program_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name)
    linked = link(ctx, output)
    return [DefaultInfo(executable = output, runfiles = linked.runfiles), linked.closure]

torch_program = rule(
    implementation = _program_impl,
    attrs = LINK_ATTRS,
    executable = True,
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)
