"""Precompiles the standard library's headers, which are half of the time to compile the core."""

load("@rules_cc//cc:action_names.bzl", "ACTION_NAMES")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_HEADERS = "algorithm array atomic bit charconv chrono cmath condition_variable cstring functional map memory mutex numeric optional ostream set span string thread unordered_map utility variant vector".split(" ")
_EMIT = ["--include=" + name for name in _HEADERS] + ["-w", "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp", "-x", "c++-header"]

def _standard_headers_impl(ctx):
    toolchain = find_cc_toolchain(ctx)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain, requested_features = ctx.features, unsupported_features = ctx.disabled_features)
    options = ctx.actions.declare_file(ctx.label.name + ".options")
    headers = []

    # Another toolchain compiles every file as it is written.
    if cc_common.is_enabled(feature_configuration = features, feature_name = "fatwood_toolchain"):
        headers = [ctx.actions.declare_file(ctx.label.name + ".pch")]
        variables = cc_common.create_compile_variables(
            cc_toolchain = toolchain,
            feature_configuration = features,
            user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ctx.attr.copts,
            use_pic = toolchain.needs_pic_for_dynamic_libraries(feature_configuration = features),
        )
        query = {"action_name": ACTION_NAMES.cpp_compile, "feature_configuration": features}

        # Its users list it by an absolute path, which Bazel allows only within the toolchain.
        source = toolchain.built_in_include_directories[0] + "/sysroot/usr/include/c++/version"
        ctx.actions.run(
            executable = cc_common.get_tool_for_action(**query),
            arguments = cc_common.get_memory_inefficient_command_line(variables = variables, **query) + _EMIT + [source, "-o", headers[0].path],
            inputs = toolchain.all_files,
            outputs = headers,
            env = {"PWD": "/proc/self/cwd"},
            mnemonic = "FatwoodPrecompile",
            toolchain = None,
        )
    ctx.actions.write(options, "".join(["-include-pch %s\n" % header.path for header in headers]))
    return [
        DefaultInfo(files = depset([options])),
        CcInfo(compilation_context = cc_common.create_compilation_context(headers = depset(headers + [options]))),
    ]

standard_headers = rule(
    doc = "Its `copts` and `features` must be those of its users.",
    implementation = _standard_headers_impl,
    attrs = {"copts": attr.string_list()},
    fragments = ["cpp"],
    toolchains = use_cc_toolchain(),
)

def quick_cc_library(name, copts, precompiled = None, implementation_deps = [], **kwargs):
    """A `cc_library` of C++ sources that begin with the precompiled headers.

    Args:
      name: The target's name.
      copts: As in `cc_library`.
      precompiled: A `standard_headers` target to share. By default it has its own.
      implementation_deps: As in `cc_library`.
      **kwargs: As in `cc_library`.
    """
    if not precompiled:
        precompiled = name + "_standard_headers"
        standard_headers(name = precompiled, copts = copts, **{key: kwargs[key] for key in ("features", "tags", "testonly") if key in kwargs})
    cc_library(
        name = name,
        additional_compiler_inputs = [precompiled],
        copts = copts + ["@$(location %s)" % precompiled],
        implementation_deps = implementation_deps + [precompiled],
        **kwargs
    )
