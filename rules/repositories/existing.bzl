"""The repository rule for part of a torch that is on disk already. `tools/existing` does the work."""

load(":repositories/fetching.bzl", "run_program", "watch_recipe", "write_targets")
load(":repositories/pip_hub.bzl", "read_hub")

def _interpreter(rctx):
    name = rctx.attr.python or rctx.getenv("FATWOOD_PYTHON") or "python3"
    if "/" not in name:
        rctx.getenv("PATH")
        return rctx.which(name) or name
    return name if name.startswith("/") else rctx.workspace_root.get_child(name)

def _existing_repository_impl(rctx):
    watch_recipe(rctx, [Label("//tools:existing")])
    part, labels = rctx.attr.part, None
    if rctx.attr.hub:
        hub = read_hub(rctx, rctx.attr.hub, rctx.attr.python_version)
        options, labels = ["--python_version", rctx.attr.python_version, "--site_packages"] + hub.folders, hub.labels.get(part)
    else:
        options = ["--python", _interpreter(rctx)]
    options += ["--cuda_home", rctx.attr.cuda_home] if rctx.attr.cuda_home else []
    result = json.decode(run_program(rctx, "existing", [part, rctx.path(".")] + options))

    # Installing or upgrading any package changes the names of the folders that describe them.
    for folder in result["folders"]:
        rctx.path(folder).readdir(watch = "yes")
    rctx.watch(result["folders"][0] + "/torch/version.py")
    write_targets(rctx, rctx.attr.kind, result["facts"] | ({"hub": labels} if labels else {}))

existing_repository = repository_rule(
    implementation = _existing_repository_impl,
    attrs = {
        "cuda_home": attr.string(),
        "description": attr.string(mandatory = True, doc = "What the progress line says."),
        "hub": attr.label(doc = "Any label of a `pip.parse` hub."),
        "kind": attr.string(mandatory = True, doc = "Chooses the macro of targets.bzl."),
        "part": attr.string(mandatory = True),
        "python": attr.string(doc = "The interpreter, if there is no hub."),
        "python_version": attr.string(doc = "The hub's."),
    },
    configure = True,
)
