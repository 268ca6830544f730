"""The repository rule that unpacks part of a lock. `tools/fetch` does the work."""

load(":platforms.bzl", "PLATFORMS")
load(":repositories/fetching.bzl", "run_program", "watch_recipe", "write_targets")

def _locked_repository_impl(rctx):
    recipe = watch_recipe(rctx)
    rctx.watch(rctx.attr.lock)
    options = ["--python_version", rctx.attr.python_version] if rctx.attr.python_version else []
    options += ["--platform", rctx.attr.platform] if rctx.attr.platform else []
    if rctx.attr.kind == "torch" and rctx.getenv("FATWOOD_HARD_LINKS") == "1":
        options.append("--hard_links")
    if rctx.attr.kind == "runner":
        rctx.getenv("FATWOOD_DEBIAN_MIRROR")
        recipe.append(rctx.path(Label("//locks:wine.lock")))
        rctx.watch(recipe[-1])
    arguments = [rctx.attr.kind, rctx.path(rctx.attr.lock), rctx.path(".")] + rctx.attr.arguments
    path = run_program(rctx, "fetch", arguments + options + ["--recipe"] + recipe)

    # The file is in the store, so watching it also notices when the store has been deleted.
    facts = json.decode(rctx.read(path, watch = "auto"))
    if rctx.attr.build_file:
        rctx.delete("BUILD.bazel")
        rctx.file("BUILD.bazel", rctx.read(rctx.attr.build_file), executable = False)
    else:
        write_targets(rctx, rctx.attr.kind, facts)

locked_repository = repository_rule(
    implementation = _locked_repository_impl,
    attrs = {
        "arguments": attr.string_list(doc = "Further arguments for the kind."),
        "build_file": attr.label(doc = "Used in place of the kind's own targets."),
        "description": attr.string(mandatory = True, doc = "What the progress line says."),
        "kind": attr.string(mandatory = True, doc = "One of the kinds in tools/fetch/kinds.py."),
        "lock": attr.label(mandatory = True),
        "platform": attr.string(values = [""] + PLATFORMS.keys(), doc = "Whose packages to take from the lock. By default this machine's."),
        "python_version": attr.string(doc = "Set if the lock is a requirements file."),
    },
)
