"""The rule that runs a program as a test, built in a given variant."""

load(":daily/debugger.bzl", "DEBUGGER_ATTRS", "executable_for")
load(":link/closure.bzl", "absorbed_once", "reach")
load(":variants/variant.bzl", "to_variant")

def _variant_test_impl(ctx):
    (program,) = ctx.attr.program
    absorbed_once(ctx.label, [program])
    target = program[DefaultInfo].files_to_run.executable
    if ctx.attr.requires_gpu:
        files = [ctx.actions.declare_file(ctx.label.name + suffix) for suffix in ("", ".bin")]
        ctx.actions.expand_template(template = ctx.file._needs_gpu, output = files[0], is_executable = True)
        ctx.actions.symlink(output = files[1], target_file = target, is_executable = True)
    else:
        files = executable_for(ctx, target)

    env = {name: ctx.expand_location(value, ctx.attr.data) for name, value in ctx.attr.env.items()}
    if ctx.files.test_files:
        env["FATWOOD_TEST_FILES"] = json.encode([file.short_path for file in ctx.files.test_files])
    runfiles = ctx.runfiles(files + ctx.files.data)
    return [
        DefaultInfo(
            executable = files[0],
            runfiles = runfiles.merge_all([each[DefaultInfo].default_runfiles for each in [program] + ctx.attr.data]),
        ),
        RunEnvironmentInfo(environment = env, inherited_environment = ctx.attr.env_inherit),
    ]

variant_test = rule(
    implementation = _variant_test_impl,
    attrs = DEBUGGER_ATTRS | {
        "data": attr.label_list(allow_files = True, cfg = to_variant),
        "env": attr.string_dict(),
        "env_inherit": attr.string_list(),
        "program": attr.label(mandatory = True, cfg = to_variant, aspects = [reach]),
        "requires_gpu": attr.bool(),
        "test_files": attr.label_list(allow_files = True, cfg = to_variant),
        "variant": attr.string(doc = "Empty to follow the command line."),
        "_needs_gpu": attr.label(default = Label("//rules:test/needs_gpu.sh"), allow_single_file = True),
    },
    test = True,
)
