"""What a debug build adds, so that `--run_under=gdb` starts a Python program and shows its sources."""

DEBUGGER_ATTRS = {"starter": attr.label(cfg = "target", executable = True, doc = "The value of `starter()`.")}

def starter():
    """A program that starts a script, in a debug build."""
    return select({Label("//rules:debug"): Label("//rules:start_script"), "//conditions:default": None})

def executable_for(ctx, script):
    """Declares the target's executable.

    Args:
      ctx: A rule's context, with `DEBUGGER_ATTRS`.
      script: The file that it runs.

    Returns:
      A list of files, of which the first is the executable.
    """
    targets = [ctx.executable.starter, script] if ctx.attr.starter else [script]
    files = [ctx.actions.declare_file(ctx.label.name + suffix) for suffix in ["", ".script"][:len(targets)]]
    for file, target in zip(files, targets):
        ctx.actions.symlink(output = file, target_file = target, is_executable = True)
    return files

def source_runfiles(ctx, groups):
    """The workspace's sources, where a debugger that starts in the runfiles looks for them.

    They are links and not files, so no package takes them.

    Args:
      ctx: A rule's context.
      groups: A list of `ObjectsInfo`.

    Returns:
      Runfiles, which are empty unless this is a debug build.
    """
    files = depset(transitive = [group.read for group in groups]).to_list() if ctx.var["COMPILATION_MODE"] == "dbg" else []
    return ctx.runfiles(symlinks = {file.path: file for file in files if file.is_source and not file.owner.workspace_name})
