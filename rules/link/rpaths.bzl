"""Run-time search paths, all relative to the file that holds them."""

def _relative(folder, start):
    to, origin = [[part for part in path.split("/") if part] for path in (folder, start)]
    common = 0
    for left, right in zip(to, origin):
        if left != right:
            break
        common += 1
    return "/".join(["$ORIGIN"] + [".."] * (len(origin) - common) + to[common:])

def _runfiles_folder(ctx, file):
    path = file.short_path
    return (path[3:] if path.startswith("../") else ctx.workspace_name + "/" + path).rpartition("/")[0]

def rpaths(ctx, output, libraries, linked_in = None, executable = False):
    """Returns the folders where `output` finds `libraries`.

    A file is loaded from runfiles or, by whoever resolves links first, from the output tree.

    Args:
      ctx: The rule's context.
      output: The file being linked.
      libraries: The shared libraries that it needs.
      linked_in: A folder under the bin folder, from which it is loaded through a link as well.
      executable: Whether it has runfiles of its own.

    Returns:
      A list of paths that start with $ORIGIN.
    """
    in_runfiles, in_execroot = [_runfiles_folder(ctx, output)], [output.dirname]
    if linked_in:
        in_runfiles.append(ctx.workspace_name + "/" + linked_in)
        in_execroot.append(ctx.bin_dir.path + "/" + linked_in)
    folders = {(_runfiles_folder(ctx, library), library.dirname): None for library in libraries}
    paths = [_relative(folder, start) for folder, _ in folders for start in in_runfiles]
    if executable:
        paths += ["$ORIGIN/%s.runfiles/%s" % (output.basename, folder) for folder, _ in folders]
    paths += [_relative(folder, start) for _, folder in folders for start in in_execroot]
    return {path: None for path in paths}.keys()

# How deep a plain cc_binary's package may be, counting two for another repository.
_MAX_DEPTH = 8

def rpaths_from_anywhere(ctx, libraries):
    """Returns search paths for a dependent whose place is unknown, such as a plain `cc_test`.

    Bazel's own way is a link in `_solib`. That would break libtorch, which finds NVIDIA's
    libraries relative to itself.

    Args:
      ctx: The rule's context.
      libraries: Source files of another repository.

    Returns:
      A list of paths that start with $ORIGIN.
    """
    return [
        "$ORIGIN/" + "../" * (depth + up) + folder
        for library in libraries
        for up, folder in ((3, library.dirname), (1, _runfiles_folder(ctx, library)))
        for depth in range(_MAX_DEPTH + 1)
    ]
