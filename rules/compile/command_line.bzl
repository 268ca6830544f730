"""Builds compile commands from the resolved C++ toolchain and the locked torch."""

load("@rules_cc//cc:action_names.bzl", "ACTION_NAMES")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":compile/options.bzl", "check_options", "standard_of")
load(":repositories/distributions.bzl", "DISTRIBUTION_ATTRS", "PythonInfo", "TorchInfo")
load(":tool.bzl", "TOOL_ATTRS", "add_each")
load(":toolchain/cc.bzl", "GCC_FEATURE", "LOCKED_FEATURE")

OVERLAY_ATTRS = {
    "_overlay": attr.label(default = Label("//rules:include/ATen/ParallelOpenMP.h"), allow_single_file = True),
}

COMMAND_LINE_ATTRS = TOOL_ATTRS | DISTRIBUTION_ATTRS | OVERLAY_ATTRS

def configure_features(ctx, extra = []):
    return cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = find_cc_toolchain(ctx),
        requested_features = ctx.features + extra,
        unsupported_features = ctx.disabled_features,
    )

def torch_headers(ctx):
    """Returns where torch's and Python's headers are.

    Args:
      ctx: A rule's context, with `DISTRIBUTION_ATTRS` and `OVERLAY_ATTRS`.

    Returns:
      A struct of `files`, the folders to search `first` and those to search `last`.
    """
    torch, python = ctx.attr._torch[TorchInfo].include, ctx.attr._python[PythonInfo].include
    return struct(
        files = [torch, python, ctx.file._overlay],
        first = [torch.path + "/pybind11", ctx.file._overlay.dirname.removesuffix("/ATen")],
        last = [torch.path + "/torch", torch.path + "/torch/torch/csrc/api/include", python.path],
    )

def compiler_for(ctx, options, language = "c++"):
    """Returns the compiler and its flags, apart from include folders and files.

    Args:
      ctx: A rule's context, with `COMMAND_LINE_ATTRS` and the `cpp` fragment.
      options: The target's own options.
      language: "c" or "c++".

    Returns:
      A struct. Its `gcc` is None unless the toolchain is the locked one.
    """
    toolchain = find_cc_toolchain(ctx)
    torch = ctx.attr._torch[TorchInfo]
    cpp = ctx.fragments.cpp
    if language == "c":
        action = ACTION_NAMES.c_compile
        options = cpp.copts + cpp.conlyopts + [o for o in options if standard_of(o) == None]
    else:
        action = ACTION_NAMES.cpp_compile
        check_options(ctx.label, "--copt or --cxxopt", cpp.copts + cpp.cxxopts, torch, check_standard = False)

        # A workspace's general choice of standard stands, unless it is too old for torch.
        general = [o for o in cpp.copts + cpp.cxxopts if standard_of(o) == None or standard_of(o) >= torch.cxx_standard]
        required = ["-std=c++%d" % torch.cxx_standard, "-D_GLIBCXX_USE_CXX11_ABI=%d" % int(torch.cxx11_abi)]
        options = required + general + options
        options += ["-DFATWOOD_NO_OPENMP"] if "-fno-openmp" in options else []

    def command(features):
        variables = cc_common.create_compile_variables(
            cc_toolchain = toolchain,
            feature_configuration = features,
            user_compile_flags = [o for o in options if o != "-fopenmp"],
            use_pic = True,
        )
        query = {"action_name": action, "feature_configuration": features, "variables": variables}
        return cc_common.get_memory_inefficient_command_line(**query), cc_common.get_environment_variables(**query)

    features = configure_features(ctx)
    path = cc_common.get_tool_for_action(feature_configuration = features, action_name = action)
    flags, env = command(features)
    locked = cc_common.is_enabled(feature_configuration = features, feature_name = LOCKED_FEATURE)
    return struct(
        path = path,
        flags = flags,
        env = env,
        gcc = path.removesuffix("clang/bin/clang") + "gcc/bin/" + ("gcc" if language == "c" else "g++") if locked else None,
        gcc_flags = command(configure_features(ctx, [GCC_FEATURE]))[0] if locked else [],
        files = toolchain.all_files,
        system_dirs = toolchain.built_in_include_directories,
    )

def add_compiler(args, compiler):
    """Adds the result of `compiler_for` to a tool's arguments.

    Args:
      args: An `Args`.
      compiler: The result of `compiler_for`.
    """
    args.add(compiler.path, format = "--compiler=%s")
    add_each(args, "flag", compiler.flags)
    if compiler.gcc:
        args.add(compiler.gcc, format = "--gcc=%s")
        add_each(args, "gcc_flag", compiler.gcc_flags)

def include_flags(headers, context = None):
    """Returns the flags that find a target's headers and set its dependencies' defines.

    torch's pybind11 goes before all else, since objects can only pass between modules that share
    one. Its other headers go last, so that the protobuf and fmt that it bundles hide nobody's.

    Args:
      headers: The result of `torch_headers`.
      context: The target's `CcCompilationContext`, if any.

    Returns:
      A list of options.
    """
    quoted, plain, system, defines = [], [], [], []
    if context:
        quoted, plain, defines = context.quote_includes.to_list(), context.includes.to_list(), context.defines.to_list()
        system = context.system_includes.to_list() + context.external_includes.to_list()
    own = headers.first + headers.last
    return (
        ["-iquote" + folder for folder in headers.first[:1] + [f for f in quoted if f not in own]] +
        ["-I" + folder for folder in headers.first + [f for f in plain if f not in own]] +
        ["-isystem" + folder for folder in [f for f in system if f not in own] + headers.last] +
        ["-D" + define for define in defines]
    )
