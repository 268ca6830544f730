"""Runs a program of `tools/` as an action, on the locked Python."""

TOOL_ATTRS = {
    "_action_python": attr.label(default = Label("@fatwood_action_python//:action_python"), allow_single_file = True),
    "_run": attr.label(default = Label("//tools:run.py"), allow_single_file = True),
    "_tools": attr.label(default = Label("//tools:action_sources")),
}

ENV = {
    # Huge pages and a larger free list make clang up to a tenth quicker. Old glibcs ignore them.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=1024",
    "LC_ALL": "C.UTF-8",
    # Compilers take their working folder from this, which keeps it out of their output.
    "PWD": "/proc/self/cwd",
}

def run_tool(ctx, program, arguments, inputs, env = {}, **kwargs):
    """Registers the action.

    Args:
      ctx: A rule's context, with `TOOL_ATTRS`.
      program: A folder of `tools/`.
      arguments: A list of `Args`.
      inputs: A list of depsets.
      env: The C++ toolchain's variables.
      **kwargs: For `ctx.actions.run`.
    """
    python = ctx.file._action_python
    ctx.actions.run(
        executable = python.path + "/bin/python3",
        arguments = ["-I", "-S", "-B", ctx.file._run.path, program] + arguments,
        inputs = depset([python, ctx.file._run] + ctx.files._tools, transitive = inputs),
        env = ENV | env,
        toolchain = None,
        **kwargs
    )

def add_each(args, name, values):
    """Adds `--name=value` for each value."""
    args.add_all(values, format_each = "--" + name + "=%s", expand_directories = False)
