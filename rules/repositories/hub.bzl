"""`@fatwood_torch`: one name for each thing in a torch lock, which `--torch` chooses."""

def _hub_impl(rctx):
    rctx.file("BUILD.bazel", 'load("{}", "hub_targets")\n\nhub_targets(name = "hub", locks = {}, parts = {})\n'.format(
        Label("//rules:repositories/targets.bzl"),
        rctx.attr.locks,
        rctx.attr.parts,
    ))

hub = repository_rule(
    implementation = _hub_impl,
    attrs = {
        "locks": attr.string_list(doc = "The locks' names, with the default first."),
        "parts": attr.string_dict(doc = "Alias: its target, with {} for the lock's name."),
    },
)
