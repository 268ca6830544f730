"""`@fatwood_torch`: one name for each part of the torch that `--torch` chooses."""

def _hub_impl(rctx):
    rctx.file("split.bzl", "SPLIT = %r\n" % rctx.attr.split)
    rctx.file("BUILD.bazel", 'load("{}", "hub_targets")\n\nhub_targets(name = "hub", choices = {}, split = {}, parts = {}, locked = {})\n'.format(
        Label("//rules:repositories/targets.bzl"),
        rctx.attr.choices,
        rctx.attr.split,
        rctx.attr.parts,
        rctx.attr.locked if rctx.attr.follows_platform else None,
    ))

hub = repository_rule(
    implementation = _hub_impl,
    attrs = {
        "choices": attr.string_dict(doc = "As in `hub_targets`."),
        "follows_platform": attr.bool(doc = "Whether `locked` applies."),
        "locked": attr.string_list(doc = "As in `hub_targets`."),
        "parts": attr.string_dict(doc = "As in `hub_targets`."),
        "split": attr.string_list(doc = "As in `hub_targets`."),
    },
)
