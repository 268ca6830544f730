"""Lets a test or a benchmark of this machine's have a program of another platform's."""

load(":variants/platform.bzl", "HOST_OPTION", "PLATFORMS_OPTION", "platforms_for")

def _to_platform_impl(settings, attr):
    return {PLATFORMS_OPTION: platforms_for(attr.platform, settings)}

_to_platform = transition(implementation = _to_platform_impl, inputs = [HOST_OPTION, PLATFORMS_OPTION], outputs = [PLATFORMS_OPTION])

def _built_for_impl(ctx):
    (target,) = ctx.attr.target
    program = target[DefaultInfo].files_to_run.executable
    files = depset([program]) if program else target[DefaultInfo].files
    return [DefaultInfo(files = files, runfiles = ctx.runfiles(transitive_files = files).merge(target[DefaultInfo].default_runfiles))]

built_for = rule(
    implementation = _built_for_impl,
    attrs = {"platform": attr.string(), "target": attr.label(cfg = _to_platform)},
)
