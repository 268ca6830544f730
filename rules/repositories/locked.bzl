"""The repository rule that unpacks part of a lock. `tools/fetch` does the work."""

_RUN = Label("//tools:run.py")

# Editing any of these changes what a repository holds.
_RECIPE = [
    Label("//tools:compile/lean.py"),
    Label("//rules:compile/tiers"),
    Label("//tools:fetch"),
]

def _locked_repository_impl(rctx):
    python = rctx.which("python3")
    if not python:
        fail("fatwood: python3 is needed to download locked packages, and is not on PATH.")
    places = [rctx.path(label) for label in _RECIPE]
    recipe = [item for path in places for item in (path.readdir() if path.is_dir else [path]) if not item.is_dir]
    for path in recipe:
        rctx.watch(path)
    rctx.watch(rctx.attr.lock)

    rctx.report_progress("Fetching " + rctx.attr.description)
    result = rctx.execute(
        [python, "-I", "-B", rctx.path(_RUN), "fetch", rctx.attr.kind] +
        [rctx.path(rctx.attr.lock), rctx.path(".")] + rctx.attr.arguments + ["--recipe"] + recipe,
        timeout = 4 * 3600,
    )
    if result.return_code:
        lines = [line for line in result.stderr.splitlines() if not line.startswith("fatwood: fetching ")]
        fail("\n" + "\n".join(lines))

    # The file is in the store, so watching it also notices when the store has been deleted.
    facts = json.decode(rctx.read(result.stdout.strip(), watch = "auto"))
    if rctx.attr.build_file:
        rctx.delete("BUILD.bazel")
        rctx.file("BUILD.bazel", rctx.read(rctx.attr.build_file), executable = False)
    else:
        rctx.file("BUILD.bazel", _BUILD.format(
            bzl = str(rctx.attr.targets),
            facts = facts,
            kind = rctx.attr.kind,
        ), executable = False)

_BUILD = """\
load("{bzl}", "{kind}_targets")

package(default_visibility = ["//visibility:public"])

{kind}_targets(name = "{kind}", facts = {facts})
"""

locked_repository = repository_rule(
    implementation = _locked_repository_impl,
    attrs = {
        "arguments": attr.string_list(doc = "Further arguments for the kind."),
        "build_file": attr.label(doc = "Used in place of `targets`."),
        "description": attr.string(mandatory = True, doc = "What the progress line says."),
        "kind": attr.string(mandatory = True, doc = "One of the kinds in tools/fetch/kinds.py."),
        "lock": attr.label(mandatory = True),
        "targets": attr.label(
            default = Label("//rules:repositories/targets.bzl"),
            doc = "Has a macro `<kind>_targets`, which the BUILD file calls.",
        ),
    },
)
