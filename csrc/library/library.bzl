"""Links the core as a shared library: whole, or with only what some programs need."""

load("@bazel_skylib//lib:paths.bzl", "paths")
load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_import.bzl", "cc_import")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//csrc:part.bzl", "CORE_COPTS")
load(":precompiled.bzl", "quick_cc_library")

_WINDOWS = Label("@platforms//os:windows")
_APPLE = (Label("@platforms//os:ios"), Label("@platforms//os:macos"))

# Of Fatwood's toolchain. With another, pass your compiler's options for link-time optimisation.
_WHOLE_PROGRAM = ["fatwood_small_whole_program"]

def _selection_impl(ctx):
    args = ctx.actions.args().add(str(ctx.label).lstrip("@").removesuffix("/selection"), format = "--label=%s")
    args.add_all("--exports", ctx.outputs.exports).add_all("--headers", ctx.files._headers)
    args.add_all("--parts", ctx.attr.parts).add_all("--programs", ctx.files.programs)
    args.add_all(["--avx512"] if ctx.attr.avx512 else [])
    headers = [ctx.outputs.header] if ctx.outputs.header else []
    if headers and not ctx.files.programs:
        fail("%s: programs matches no file. List the .fw files that the application loads." % ctx.label)
    args.add_all("--selection", headers)
    ctx.actions.run(
        executable = ctx.executable._select,
        arguments = [args],
        inputs = ctx.files._headers + ctx.files.programs,
        outputs = ctx.outputs.exports + headers,
        mnemonic = "FatwoodSelect",
        use_default_shell_env = True,
    )

    # The sources are compiled in the caller's package, and name their headers from Fatwood's root.
    own = [file for file in ctx.files.sources if file.extension == "h"]
    roots = [file.dirname for file in headers] + [paths.normalize(paths.join(file.root.path, file.owner.workspace_root)) for file in own]
    context = cc_common.create_compilation_context(headers = depset(headers + own), quote_includes = depset(roots))
    return [CcInfo(compilation_context = context)]

_selection = rule(
    implementation = _selection_impl,
    attrs = {
        "avx512": attr.bool(),
        "exports": attr.output_list(),
        "header": attr.output(),
        "parts": attr.string_list(),
        "programs": attr.label_list(allow_files = True),
        "sources": attr.label_list(),
        "_headers": attr.label(default = Label("//csrc/library:public_headers")),
        "_select": attr.label(default = Label("//csrc/library:select"), executable = True, cfg = "exec"),
    },
)

def _by_system(elf, apple, windows):
    return select({_WINDOWS: windows, "//conditions:default": elf} | {system: apple for system in _APPLE})

def _link(name, prefix, selection, features = [], linkopts = [], **kwargs):
    """The last part of `name` is fatwood_core, and `prefix` begins the names of other targets."""
    exports = [prefix + "/exports" + ending for ending in (".lds", ".exp", ".def")]
    lds, exp, definitions = exports
    _selection(name = prefix + "/selection", exports = exports, **selection)
    cc_binary(
        name = name,
        additional_linker_inputs = exports,
        linkopts = linkopts + _by_system(
            elf = ["-Wl,--version-script=$(location %s)" % lds, "-Wl,-soname,libfatwood_core.so", "-Wl,-z,defs", "-Wl,--gc-sections"],
            apple = ["-Wl,-exported_symbols_list,$(location %s)" % exp, "-Wl,-install_name,@rpath/libfatwood_core.dylib", "-Wl,-dead_strip"],
            windows = ["$(location %s)" % definitions],
        ),
        features = ["fatwood_folded"] + features,
        linkshared = True,
        **kwargs
    )

_CHECK = """\
size=$(wc -c <"$1")
[ "$size" -le $(($2 * 1000)) ] || {
  echo "$3 is $((size / 1000)) KB, and max_size_kb is $2. Raise that, or leave out programs or parts." >&2
  exit 1
}
: >"$4"
"""

def _library_impl(ctx):
    library = ctx.attr.library
    (file,) = [file for file in ctx.files.library if file.extension in ("dll", "dylib", "so")]
    checked = [ctx.actions.declare_file(ctx.label.name + "/size_checked")] if ctx.attr.max_size_kb else []
    if checked:
        arguments = [file.path, str(ctx.attr.max_size_kb), "%s: %s" % (str(ctx.label).lstrip("@"), file.basename), checked[0].path]
        ctx.actions.run_shell(command = _CHECK, arguments = arguments, inputs = [file], outputs = checked, mnemonic = "FatwoodSize", use_default_shell_env = True)
    return [
        DefaultInfo(files = depset([file]), runfiles = ctx.runfiles([file])),
        OutputGroupInfo(_validation = depset(checked), interface_library = getattr(library[OutputGroupInfo], "interface_library", depset())),
        cc_common.merge_cc_infos(direct_cc_infos = [dep[CcInfo] for dep in ctx.attr.deps]),
    ]

_library = rule(
    implementation = _library_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo]), "library": attr.label(), "max_size_kb": attr.int()},
    provides = [CcInfo],
)

def _for_dependents(name, binary, helper, **kwargs):
    native.filegroup(name = name + "/interface", srcs = [binary], output_group = "interface_library", **helper)
    cc_import(
        name = name + "/import",
        shared_library = binary,
        interface_library = select({_WINDOWS: name + "/interface", "//conditions:default": None}),
        **helper
    )
    _library(name = name, library = binary, deps = [name + "/import", Label("//csrc/library:include")], **kwargs)

def whole_core_library(name, parts, deps, **kwargs):
    helper = {"visibility": ["//visibility:private"]}
    _link("fatwood_core", name, {"parts": parts}, deps = deps, **helper)
    _for_dependents(name, "fatwood_core", helper, **kwargs)

def fatwood_core_library(name, programs, *, sessions = False, batcher = False, profiler = False, avx512 = False, max_size_kb = 0, **kwargs):
    """The core for one application: a stripped shared library with only the kernels of `programs`.

    It has the whole core's file name and C API, in the folder `name`, and serves as a dependency of
    C and C++ targets and as a library of `torch_archive`. It can train if any program is for training.

    Args:
      name: The target's name.
      programs: Portable `.fw` files. Any program with no other ops, formulas or types runs too, whatever its weights.
      sessions: Whether it has the functions for sessions, entry points and adapters.
      batcher: Whether it has the batcher's.
      profiler: Whether it has the profiler's.
      avx512: Whether its loops are also compiled for those instructions, which makes it larger.
      max_size_kb: The size past which the build fails, in thousands of bytes. 0 is no limit.
      **kwargs: Attributes that all rules have.
    """
    shared = {key: kwargs[key] for key in ("target_compatible_with", "testonly") if key in kwargs}
    helper = shared | {"tags": ["manual"], "visibility": ["//visibility:private"]}
    parts = [part for part, is_wanted in {"batcher": batcher, "profiler": profiler, "sessions": sessions}.items() if is_wanted]

    # Most of the time goes to the products, and most of the bytes to what is no kernel at all.
    levels = {"others": "-Oz", "products": "-O2", "simple_loops": "-Os"}
    for group, level in levels.items():
        quick_cc_library(
            name = "%s/%s" % (name, group),
            srcs = [Label("//csrc/library:" + group)],
            copts = CORE_COPTS + [level, "-ffunction-sections", "-fdata-sections", "-fno-rtti", "-fno-asynchronous-unwind-tables"],
            features = _WHOLE_PROGRAM,
            alwayslink = True,
            linkstatic = True,
            deps = [name + "/selection", Label("//csrc/library:include"), Label("@fatwood_runtime_headers//:headers")],
            **helper
        )
    binary = name + "/fatwood_core"
    selection = helper | {"avx512": avx512, "header": name + "/fatwood_selection.h", "parts": parts, "programs": programs}
    selection["sources"] = [Label("//csrc/library:" + group) for group in levels]
    _link(binary, name, selection, features = _WHOLE_PROGRAM, linkopts = _by_system(["-s"], ["-Wl,-x"], ["-s"]), deps = ["%s/%s" % (name, group) for group in levels], **helper)

    _for_dependents(name, binary, helper, max_size_kb = max_size_kb, **kwargs)
