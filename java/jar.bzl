"""Builds the jar with the locked JDK, so that no Java toolchain has to be registered."""

def _jar_impl(ctx):
    output = ctx.actions.declare_file(ctx.attr.file_name)
    (archive,) = [file for file in ctx.files.archive if file.extension == "zip"]
    ctx.actions.run(
        executable = ctx.file._jdk.path + "/lib/jvm/bin/java",
        arguments = [ctx.actions.args().add_all([ctx.file._builder, output, archive] + ctx.files.srcs)],
        inputs = [ctx.file._jdk, ctx.file._builder, archive] + ctx.files.srcs,
        outputs = [output],
        mnemonic = "FatwoodJar",
        progress_message = "Building %{output}",
    )
    return [DefaultInfo(files = depset([output]))]

jar = rule(
    implementation = _jar_impl,
    attrs = {
        "archive": attr.label(doc = "A torch_archive, whose libraries go inside."),
        "file_name": attr.string(),
        "srcs": attr.label_list(allow_files = [".java"]),
        "_builder": attr.label(default = ":BuildJar.java", allow_single_file = True),
        "_jdk": attr.label(default = "@fatwood_jdk//:programs", allow_single_file = True),
    },
)
