"""What the repository rules share: running a program of `tools/`, and writing the BUILD file."""

_RUN = Label("//tools:run.py")

# Editing any of these changes what a repository holds.
_RECIPE = [
    Label("//locks:support.json"),
    Label("//rules:compile/tiers"),
    Label("//rules:platforms.bzl"),
    Label("//tools:compile/lean.py"),
    Label("//tools:compile/operators.py"),
    Label("//tools:fetch"),
    Label("//tools:platforms.py"),
]

_BUILD = """\
load("{bzl}", "{kind}_targets")

package(default_visibility = ["//visibility:public"])

{kind}_targets(name = "{kind}", facts = {facts})
"""

def watch_recipe(rctx, more = []):
    """Has the repository made again when the code that makes it changes.

    Args:
      rctx: The repository's context.
      more: The labels of further files or folders.

    Returns:
      The files.
    """
    places = [rctx.path(label) for label in _RECIPE + more]
    recipe = [item for path in places for item in (path.readdir() if path.is_dir else [path]) if not item.is_dir]
    for path in recipe:
        rctx.watch(path)
    return recipe

def run_program(rctx, program, arguments):
    """Runs a program of `tools/`, and fails with its message.

    Args:
      rctx: The context of a repository that has a `description`.
      program: A folder of `tools/`.
      arguments: Strings and paths.

    Returns:
      What it printed.
    """
    python = rctx.which("python3")
    if not python:
        fail("fatwood: python3 is needed to download locked packages, and is not on PATH.")
    rctx.report_progress("Fetching " + rctx.attr.description)
    result = rctx.execute([python, "-I", "-B", rctx.path(_RUN), program] + arguments, timeout = 4 * 3600)
    if result.return_code:
        fail("\n" + "\n".join([line for line in result.stderr.splitlines() if not line.startswith("fatwood: fetching ")]))
    return result.stdout.strip()

def write_targets(rctx, kind, facts):
    """Writes a BUILD file that calls the macro for `kind` in targets.bzl."""
    rctx.file("BUILD.bazel", _BUILD.format(bzl = Label("//rules:repositories/targets.bzl"), facts = facts, kind = kind), executable = False)
