"""Builds the jar with the locked JDK, so that no Java toolchain has to be registered."""

def _jar_impl(ctx):
    output = ctx.actions.declare_file(ctx.attr.file_name)
    zips = {folder: file for archive, folder in ctx.attr.archives.items() for file in archive.files.to_list() if file.extension == "zip"}
    args = ctx.actions.args().add_all([ctx.file._builder, output, ctx.file._pom])
    args.add_all(["%s=%s" % (folder, file.path) for folder, file in zips.items()]).add_all(ctx.files.srcs)
    ctx.actions.run(
        executable = ctx.file._jdk.path + "/lib/jvm/bin/java",
        arguments = [args],
        inputs = [ctx.file._jdk, ctx.file._builder, ctx.file._pom] + zips.values() + ctx.files.srcs,
        outputs = [output],
        mnemonic = "FatwoodJar",
        progress_message = "Building %{output}",
    )
    return [DefaultInfo(files = depset([output]))]

jar = rule(
    implementation = _jar_impl,
    attrs = {
        "archives": attr.label_keyed_string_dict(doc = "Each torch_archive, with the folder for its libraries."),
        "file_name": attr.string(),
        "srcs": attr.label_list(allow_files = [".java"]),
        "_builder": attr.label(default = ":BuildJar.java", allow_single_file = True),
        "_jdk": attr.label(default = "@fatwood_jdk//:programs", allow_single_file = True),
        "_pom": attr.label(default = ":pom", allow_single_file = True),
    },
)
