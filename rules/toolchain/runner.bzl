"""The program that goes before one of another platform: qemu or wine."""

_SCRIPT = """\
#!/bin/sh
case $0 in /*) self=$0 ;; *) self=$PWD/$0 ;; esac
root=$self.runfiles
[ -d "$root" ] || root=${{RUNFILES_DIR:-${{self%.runfiles/*}}.runfiles}}
exec "$root/{script}" "$@"
"""

_NATIVE = """\
#!/bin/sh
exec "$@"
"""

def _runner_impl(ctx):
    program = ctx.actions.declare_file(ctx.label.name)
    text = _SCRIPT.format(script = ctx.file.script.short_path.removeprefix("../")) if ctx.file.script else _NATIVE
    ctx.actions.write(program, text, is_executable = True)
    return [DefaultInfo(executable = program, runfiles = ctx.runfiles(ctx.files.files))]

runner = rule(
    implementation = _runner_impl,
    attrs = {"files": attr.label(), "script": attr.label(allow_single_file = True, doc = "None for this machine's programs.")},
    executable = True,
)
