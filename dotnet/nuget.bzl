"""Builds the NuGet package with the locked .NET SDK."""

load("//:version.bzl", "VERSION")

def _nuget_impl(ctx):
    output = ctx.actions.declare_file("%s/Fatwood.%s.nupkg" % (ctx.label.name, VERSION))
    args = ctx.actions.args().add("--output", output).add("--version", VERSION).add("--readme", ctx.file._readme)
    args.add("--sdk", ctx.file._sdk.path + "/lib/dotnet").add_all("--sources", ctx.files.srcs)
    archives = []
    for core, runtime in ctx.attr.cores.items():
        archives += [file for file in core.files.to_list() if file.extension == "zip"]
        args.add_all("--core", [runtime, archives[-1]])
    ctx.actions.run(
        executable = ctx.executable._pack,
        arguments = [args],
        inputs = [ctx.file._sdk, ctx.file._readme] + archives + ctx.files.srcs,
        outputs = [output],
        mnemonic = "FatwoodNuget",
        progress_message = "Building %{output}",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]))]

nuget = rule(
    implementation = _nuget_impl,
    attrs = {
        "cores": attr.label_keyed_string_dict(doc = "Each archive of the core, with .NET's name for its platform."),
        "srcs": attr.label_list(allow_files = [".cs"]),
        "_pack": attr.label(default = ":pack", executable = True, cfg = "exec"),
        "_readme": attr.label(default = "//:docs/dotnet.md", allow_single_file = True),
        "_sdk": attr.label(default = "@fatwood_dotnet//:programs", allow_single_file = True),
    },
)
