"""What an editable install imports: the runfiles of a wheel's packages, which link to the sources."""

load("@rules_python//python:py_info.bzl", "PyInfo")
load(":variants/variant.bzl", "to_package")

def _editable_impl(ctx):
    # Bazel lays runfiles out only for a program. Nothing runs this one, which is read.
    description = ctx.actions.declare_file(ctx.label.name)
    imports = depset(transitive = [dep[PyInfo].imports for dep in ctx.attr.deps]).to_list()
    ctx.actions.write(description, json.encode({
        "hook": ctx.workspace_name + "/" + ctx.file._hook.short_path,
        "names": sorted({package.partition(".")[0]: None for package in ctx.attr.packages}),
        "roots": [root for root in imports if not root.endswith("/site-packages")] + [ctx.label.workspace_name or ctx.workspace_name],
    }), is_executable = True)
    runfiles = ctx.runfiles([ctx.file._hook]).merge_all([dep[DefaultInfo].default_runfiles for dep in ctx.attr.deps])
    return [DefaultInfo(executable = description, runfiles = runfiles)]

editable = rule(
    implementation = _editable_impl,
    attrs = {
        "deps": attr.label_list(providers = [PyInfo]),
        "packages": attr.string_list(),
        "platform": attr.string(),
        "variant": attr.string(),
        "_hook": attr.label(default = Label("//tools:editable/hook.py"), allow_single_file = True),
    },
    cfg = to_package,
    executable = True,
)
