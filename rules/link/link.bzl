"""The link action of a library, an extension or a test."""

load("@rules_cc//cc:action_names.bzl", "ACTION_NAMES")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":compile/command_line.bzl", "COMMAND_LINE_ATTRS", "configure_features")
load(":compile/objects.bzl", "ObjectsInfo")
load(":compile/options.bzl", "expand")
load(":cuda/actions.bzl", "device_link")
load(":daily/debugger.bzl", "source_runfiles")
load(":link/closure.bzl", "ClosureInfo", "absorbed_once", "only_for_cuda", "reach", "torch_users", "unlinked_device_parts")
load(":link/rpaths.bzl", "rpaths")
load(":link/wheel_library.bzl", "ANYWHERE", "is_from_wheel", "link_flags")
load(":tool.bzl", "run_tool")

LINK_ATTRS = COMMAND_LINE_ATTRS | {
    "additional_linker_inputs": attr.label_list(allow_files = True),
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [CcInfo], aspects = [reach]),
    "errors": attr.string_list(doc = "What the macro found wrong, reported during analysis."),
    "family": attr.string(doc = "The same for the targets of one call of `add_torch_libs`."),
    "leaves_cuda": attr.bool(doc = "Whether parts' CUDA code is left to a target that loads this one."),
    "linkopts": attr.string_list(),
    "objects": attr.label_list(providers = [ObjectsInfo]),
}

# torch's libgomp is linked already, and these would look for another runtime.
_OPENMP = ("-fopenmp", "-lgomp")

def _static_files(library):
    """Returns (objects, archive) for a `LibraryToLink`, both empty for a shared library."""
    archive = library.pic_static_library or library.static_library
    if archive:
        return [], archive
    return library.pic_objects or library.objects or [], None

def _sort_inputs(ctx, homes, skipped):
    """Sorts the dependencies' linker inputs. Adds those with `alwayslink` taken here to `homes`."""
    result = struct(whole = [], archives = [], shared = [], flags = [], files = [], passed_on = [])
    users = torch_users(ctx.attr.deps)
    merged = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    for item in merged.linking_context.linker_inputs.to_list():
        if item.owner in skipped:
            continue
        consumed = False
        for library in item.libraries:
            objects, archive = _static_files(library)
            if not (objects or archive):
                result.shared.append(library.dynamic_library)
            elif library.alwayslink or not archive:
                consumed = True
                if homes.setdefault(item.owner, ctx.label) == ctx.label:
                    result.whole.extend(objects or [archive])
            elif users.get(item.owner):
                # It may only register operators, which nothing refers to.
                consumed = True
                result.whole.append(archive)
            else:
                result.archives.append(archive)
        result.flags.extend([flag for flag in item.user_link_flags if not flag.startswith(ANYWHERE)])
        result.files.extend(item.additional_inputs)

        # A dependent may need parts of an archive that nothing here does.
        if not consumed:
            result.passed_on.append(item)
    return result

def _sources_once(ctx, groups):
    """Fails on a file that two lists of one macro call reach, as through a filegroup."""
    sources = [file for group in groups for file in group.sources]
    related = [dep[ClosureInfo] for dep in ctx.attr.deps if ClosureInfo in dep]
    seen = {}
    for file in sources + [file for info in related if ctx.attr.family and info.family == ctx.attr.family for file in info.sources]:
        if file in seen:
            fail("%s: %s is in two source sets. Sets are subtracted by label, so list it the same way in each." % (ctx.attr.family or ctx.label, file))
        seen[file] = None
    return sources

def _unique(items):
    return {item: None for item in items}.keys()

def link(ctx, output, soname = None, module = None, linked_in = None):
    """Registers the link action.

    Args:
      ctx: A rule's context, with `LINK_ATTRS`.
      output: The file to make. It is a shared object if `soname` or `module` is given.
      soname: A library's SONAME.
      module: The last part of an extension's name.
      linked_in: As for `rpaths`.

    Returns:
      A struct of `runfiles`, `closure` (a `ClosureInfo`) and `linker_inputs`, which are those of
      the dependencies that a dependent has to link as well.
    """
    if ctx.attr.errors:
        fail("\n".join(ctx.attr.errors))
    groups = [target[ObjectsInfo] for target in ctx.attr.objects]
    objects = [file for group in groups for file in group.objects]
    left_out = only_for_cuda(ctx.attr.deps) if ctx.attr.leaves_cuda else {}
    device_parts = [group.device_link for group in groups if group.device_link] + unlinked_device_parts(ctx.attr.deps, left_out)

    # Device code cannot be called across shared objects, so rdc dependencies become part of this.
    replaced = [dep for dep in ctx.attr.deps if device_parts and ClosureInfo in dep and dep[ClosureInfo].relocatable]
    homes = absorbed_once(ctx.label, ctx.attr.deps, replaced)
    inputs = _sort_inputs(ctx, homes, left_out | {dep.label: None for dep in replaced})
    parts = [dep[ClosureInfo].relocatable for dep in replaced]
    static = struct(
        objects = _unique(objects + [file for part in parts for file in part.objects]),
        whole = _unique([file for group in groups for file in group.archives] + inputs.whole + [file for part in parts for file in part.whole]),
        archives = _unique(inputs.archives + [file for part in parts for file in part.archives]),
        device_parts = device_parts + [each for part in parts for each in part.device_parts],
    )
    device_files = device_link(ctx, static.device_parts) if device_parts else []
    if device_parts:
        homes[ctx.label] = ctx.label

    features = configure_features(ctx)
    is_shared = bool(soname or module)
    flags = [file.path for file in static.objects]
    flags += ["-Wl,--whole-archive"] + [file.path for file in static.whole] + ["-Wl,--no-whole-archive"]
    flags += link_flags(inputs.shared, keep_needed = True)
    flags += [file.path for file in static.archives + device_files] + inputs.flags
    flags += ["-Wl,-soname," + soname] if soname else []

    # A sanitizer's runtime is in the executable.
    sanitized = any([cc_common.is_enabled(feature_configuration = features, feature_name = n) for n in ("asan", "tsan", "ubsan")])
    flags += ["-Wl,-z,defs"] if is_shared and not sanitized else []

    # RPATH and not RUNPATH, so that LD_LIBRARY_PATH cannot bring in another torch.
    loaded = inputs.shared + [file for file in inputs.files if is_from_wheel(file)]
    flags += ["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker"]
    flags.append(":".join(rpaths(ctx, output, loaded, linked_in, executable = not is_shared)))
    flags += expand(ctx, "linkopts", ctx.attr.additional_linker_inputs) + ctx.fragments.cpp.linkopts

    files = static.objects + static.whole + static.archives + device_files + inputs.shared + inputs.files
    files += ctx.files.additional_linker_inputs
    _run_linker(ctx, features, output, [f for f in flags if f not in _OPENMP], files, is_shared, module)
    runfiles = ctx.runfiles([output] + inputs.shared + ctx.files.data).merge(source_runfiles(ctx, groups))
    return struct(
        runfiles = runfiles.merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps + ctx.attr.data]),
        closure = ClosureInfo(
            absorbed = depset(homes.items()),
            family = ctx.attr.family,
            relocatable = static if device_parts else None,
            sources = _sources_once(ctx, groups),
            torch_users = depset([label for label in torch_users(ctx.attr.deps) if label not in left_out]),
        ),
        linker_inputs = inputs.passed_on,
    )

def _run_linker(ctx, features, output, flags, files, is_shared, module):
    toolchain = find_cc_toolchain(ctx)
    query = {
        "action_name": ACTION_NAMES.cpp_link_dynamic_library if is_shared else ACTION_NAMES.cpp_link_executable,
        "feature_configuration": features,
    }
    variables = cc_common.create_link_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        output_file = output.path,
        is_linking_dynamic_library = is_shared,
        must_keep_debug = True,
        user_link_flags = flags,
    )
    args = ctx.actions.args()
    args.add(str(ctx.label), format = "--label=%s")
    args.add(output, format = "--output=%s")
    args.add_all(["--module=" + module] if module else [])
    args.add("--").add(cc_common.get_tool_for_action(**query))
    args.add_all(cc_common.get_memory_inefficient_command_line(variables = variables, **query))
    run_tool(
        ctx,
        "link",
        [args],
        inputs = [depset(files), toolchain.all_files],
        outputs = [output],
        env = cc_common.get_environment_variables(variables = variables, **query),
        mnemonic = "TorchLink",
        progress_message = "Linking %{output}",
    )
