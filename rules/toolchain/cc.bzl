"""The C++ toolchain: clang and lld over the platform's sysroot, with gcc beside them."""

load("@bazel_skylib//lib:structs.bzl", "structs")
load("@rules_cc//cc:action_names.bzl", "ACTION_NAMES")
load("@rules_cc//cc:cc_toolchain_config_lib.bzl", "artifact_name_pattern", "feature", "flag_group", "flag_set", "tool_path", "with_feature_set")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/toolchains:cc_toolchain.bzl", "cc_toolchain")
load("@rules_cc//cc/toolchains:cc_toolchain_config_info.bzl", "CcToolchainConfigInfo")
load(":platforms.bzl", "PLATFORMS")

# Enabled in this toolchain alone. It tells the rules that clang can precompile headers, and
# that gcc is in ../../gcc/bin from it.
LOCKED_FEATURE = "fatwood_toolchain"

# For targets that other toolchains build too, which ignore these. The first makes warnings errors,
# the second links functions with the same code as one, and the third optimises for size as it links.
_STRICT_FEATURE = "fatwood_strict"
_FOLDED_FEATURE = "fatwood_folded"
_WHOLE_PROGRAM_FEATURE = "fatwood_small_whole_program"

# Turns a compile's command line into gcc's.
GCC_FEATURE = "fatwood_gcc"

_CXX = [ACTION_NAMES.cpp_compile, ACTION_NAMES.cpp_header_parsing, ACTION_NAMES.linkstamp_compile]
_COMPILE = _CXX + [ACTION_NAMES.c_compile, ACTION_NAMES.assemble, ACTION_NAMES.preprocess_assemble]
_LINK = [
    ACTION_NAMES.cpp_link_dynamic_library,
    ACTION_NAMES.cpp_link_executable,
    ACTION_NAMES.cpp_link_nodeps_dynamic_library,
]

_TOOLS = {
    "ar": "gcc/bin/ar",
    "cpp": "clang/bin/clang",
    "gcc": "clang/bin/clang",
    "ld": "clang/bin/ld.lld",
    "nm": "gcc/bin/nm",
    "objcopy": "gcc/bin/objcopy",
    "objdump": "gcc/bin/objdump",
    "strip": "gcc/bin/strip",
}

# These go before the folder with libstdc++'s headers.
_CXX_LIBRARY = ["-nostdinc++", "-isystem"]

def for_cuda(compiler):
    """Has clang search libstdc++ after its own wrappers, which make that usable in CUDA.

    Without them device code has no placement new, and CUDA 12's `__noinline__` breaks <memory>.

    Args:
      compiler: The result of `compiler_for`. Only the locked toolchain's is changed.

    Returns:
      The same, with other flags.
    """
    if not compiler.gcc:
        return compiler
    start = compiler.flags.index(_CXX_LIBRARY[0])
    flags = compiler.flags[:start] + ["-stdlib++-isystem"] + compiler.flags[start + len(_CXX_LIBRARY):]
    return struct(**(structs.to_dict(compiler) | {"flags": flags}))

def _flags(actions, flags, when = [], unless = []):
    return flag_set(
        actions = actions,
        flag_groups = [flag_group(flags = flags)],
        with_features = [with_feature_set(features = when, not_features = unless)],
    )

def _is_windows(platform):
    return "@platforms//os:windows" in platform["constraints"]

def _linux_features(sysroot):
    return [
        feature(name = "fatwood_system", enabled = True, flag_sets = [_flags(_LINK, [
            "-B" + sysroot + "/usr/lib64",
            "-L" + sysroot + "/usr/lib64",
            "-Wl,--build-id=sha1,--gc-sections,--exclude-libs=libstdc++_nonshared.a",
            "-Wl,-z,relro,-z,noexecstack",
            "-lstdc++",
            "-Wl,--push-state,--as-needed,-lm,-ldl,-lrt,--pop-state",
        ])]),
        feature(name = "asan", flag_sets = [
            _flags(_COMPILE, ["-fsanitize=address", "-fno-omit-frame-pointer"]),
            _flags(_LINK, ["-fsanitize=address", "-fsanitize-link-c++-runtime"]),
        ]),
        feature(name = "tsan", flag_sets = [
            _flags(_COMPILE, ["-fsanitize=thread"]),
            _flags(_LINK, ["-fsanitize=thread", "-fsanitize-link-c++-runtime"]),
        ]),
        feature(name = "supports_pic", enabled = True),
        feature(name = "prefer_pic_for_opt_binaries", enabled = True),
        feature(name = "supports_start_end_lib", enabled = True),
    ]

def _windows_features():
    """MinGW's libraries are linked statically, so a binary needs only Windows' own DLLs."""
    import_library = flag_group(flags = ["-Wl,--out-implib=%{interface_library_output_path}"], expand_if_available = "interface_library_output_path")
    return [
        feature(name = "fatwood_system", enabled = True, flag_sets = [
            _flags(_LINK, ["-static", "-Wl,--gc-sections,--no-insert-timestamp", "-lstdc++"]),
            flag_set(actions = [ACTION_NAMES.cpp_link_dynamic_library], flag_groups = [import_library]),
        ]),

        # Bazel would add these three, whose options are for Linux.
        feature(name = "build_interface_libraries"),
        feature(name = "dynamic_library_linker_tool"),
        feature(name = "runtime_library_search_directories"),
        feature(name = "copy_dynamic_libraries_to_binary", enabled = True),
        feature(name = "has_configured_linker_path", enabled = True),
        feature(name = "supports_interface_shared_libraries", enabled = True),
        feature(name = "targets_windows", enabled = True),
    ]

def _features(root, platform):
    sysroot = root + "/sysroot"
    clang = ["--no-default-config", "--target=" + platform["triple"]]
    defaults = [
        _flags(_COMPILE + _LINK, ["-no-canonical-prefixes", "--sysroot=" + sysroot + ("/usr" if _is_windows(platform) else ""), "-pthread"]),
        _flags(_COMPILE, clang + [
            # Later clangs mangle some templates unlike the gcc that built libtorch.
            "-fclang-abi-compat=17",
            "-ffile-compilation-dir=.",
            "--system-header-prefix=pybind11/",
        ], unless = [GCC_FEATURE]),
        _flags(_COMPILE, [
            "-B" + root + "/gcc/bin",
            "-fno-canonical-system-headers",
            "-fdebug-prefix-map=/proc/self/cwd=.",
        ], when = [GCC_FEATURE]),
        _flags(_COMPILE, ["-ffunction-sections", "-fdata-sections", "-Wno-builtin-macro-redefined"] + [
            '-D%s="redacted"' % macro
            for macro in ("__DATE__", "__TIME__", "__TIMESTAMP__")
        ]),
        _flags(_COMPILE, ["-O3", "-DNDEBUG"], unless = ["dbg"]),
        _flags(_COMPILE, ["-O0", "-g"], when = ["dbg"]),
        _flags(_CXX, ["-std=c++20"] + _CXX_LIBRARY + [sysroot + "/usr/include/c++"]),
        _flags(_LINK, clang + ["--ld-path=%s/%s" % (root, _TOOLS["ld"]), "-fuse-ld=lld"]),
    ]
    return [
        feature(name = "fatwood_defaults", enabled = True, flag_sets = defaults),
        feature(name = LOCKED_FEATURE, enabled = True),
        feature(name = _STRICT_FEATURE, flag_sets = [_flags(_COMPILE, ["-Werror"])]),
        feature(name = _FOLDED_FEATURE, flag_sets = [_flags(_LINK, ["-Wl,--icf=all"])]),
        feature(name = _WHOLE_PROGRAM_FEATURE, flag_sets = [_flags(_COMPILE + _LINK, ["-flto"]), _flags(_LINK, ["-Wl,-mllvm,-inline-threshold=5"])]),
        feature(name = GCC_FEATURE),
        feature(name = "dbg"),
        feature(name = "opt"),
    ] + (_windows_features() if _is_windows(platform) else _linux_features(sysroot))

def _file_names(platform):
    endings = platform["endings"]
    return [
        artifact_name_pattern(category_name = category, prefix = "", extension = ending)
        for category, ending in {"dynamic_library": endings["library"], "executable": endings["program"], "interface_library": ".lib"}.items()
        if _is_windows(platform)
    ]

def _config_impl(ctx):
    root, platform = ctx.label.workspace_root, PLATFORMS[ctx.attr.platform]
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        features = _features(root, platform),
        artifact_name_patterns = _file_names(platform),
        tool_paths = [tool_path(name = name, path = path) for name, path in _TOOLS.items()],
        # A precompiled header names its files in the second way.
        cxx_builtin_include_directories = ["%workspace%/" + root, "/proc/self/cwd/" + root],
        toolchain_identifier = "fatwood",
        compiler = "clang",
        target_cpu = platform["bazel_cpu"],
        target_libc = platform["libc"],
        target_system_name = platform["triple"],
    )

_config = rule(implementation = _config_impl, attrs = {"platform": attr.string()}, provides = [CcToolchainConfigInfo])

def locked_cc_toolchain(name, platform):
    """Defines the toolchain for the folders of the calling repository.

    Args:
      name: The name of the `cc_toolchain`.
      platform: The name of a row of platforms.bzl.
    """
    _config(name = name + "_config", platform = platform)
    native.filegroup(name = "everything", srcs = ["clang", "gcc", "sysroot"])
    native.filegroup(name = "clang_and_sysroot", srcs = ["clang", "sysroot"])
    native.filegroup(name = "binutils", srcs = ["gcc"])
    cc_toolchain(
        name = name,
        toolchain_config = name + "_config",
        all_files = "everything",
        ar_files = "binutils",
        as_files = "clang_and_sysroot",
        compiler_files = "clang_and_sysroot",
        dwp_files = "binutils",
        linker_files = "clang_and_sysroot",
        objcopy_files = "binutils",
        strip_files = "binutils",
        supports_param_files = True,
    )
