"""The archive of the rules that comes with the Python package."""

load("//rules:package/action.bzl", "PACKAGING_TOOL_ATTRS")
load("//rules:tool.bzl", "run_tool")

def _rules_archive_impl(ctx):
    files = [file for file in ctx.files.srcs if "__pycache__" not in file.path]
    args = ctx.actions.args().add(ctx.outputs.out).add(ctx.label.workspace_root or ".").add_all(files)
    run_tool(ctx, "pack_rules", [args], inputs = [depset(files)], outputs = [ctx.outputs.out], mnemonic = "PackRules")

rules_archive = rule(
    implementation = _rules_archive_impl,
    attrs = PACKAGING_TOOL_ATTRS | {"out": attr.output(), "srcs": attr.label_list(allow_files = True)},
)
