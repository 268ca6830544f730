"""OCI images of a wheel with its locked Python and dependencies."""

load("@bazel_skylib//lib:shell.bzl", "shell")
load(":package/action.bzl", "PACKAGING_TOOL_ATTRS", "PackageInfo", "VARIANT_ATTRS", "variant_of")
load(":repositories/distributions.bzl", "DISTRIBUTION_ATTRS", "PythonInfo", "TorchInfo")
load(":tool.bzl", "run_tool")
load(":variants/variant.bzl", "checked_variant", "to_variant")

_LAYERS = ["python", "nvidia", "torch", "dependencies", "wheel"]

# Gigabytes that are quicker to make again than to keep twice.
_UNCACHED = {"no-cache": "", "no-remote": ""}

_PUSH = """\
#!/bin/sh
[ ! -d "$0.runfiles" ] || cd "$0.runfiles"/{workspace} || exit
exec {python}/bin/python3 -I -B {run} image {spec} push "$@"
"""

def _base(ctx):
    index = [file for file in ctx.files.base if file.basename == "index.json"]
    if not index and len(ctx.files.base) != 1:
        fail("%s: base is no OCI layout. Give its folder, all its files, or a tar file of it." % ctx.label)
    return (index or ctx.files.base)[0]

def _image_impl(ctx):
    if not ctx.attr._torch[TorchInfo].locked:
        fail("%s: an image holds locked wheels, and this torch has no lock. Choose one with --torch." % ctx.label)
    python = ctx.attr._python[PythonInfo]
    site_packages = [file for each in ctx.attr._site_packages for file in each[DefaultInfo].default_runfiles.files.to_list()]
    sources = {"python": [python.runtime], "wheel": ctx.files.wheel}
    everything = site_packages + [python.runtime] + ctx.files.wheel + ctx.files.base

    def write_spec(suffix, path):
        spec = ctx.actions.declare_file(ctx.label.name + suffix)
        ctx.actions.write(spec, json.encode(struct(
            base = path(_base(ctx)),
            client = path(ctx.file._crane) + "/bin/crane",
            entrypoint = ctx.attr.entrypoint,
            env = ctx.attr.env,
            label = str(ctx.label).lstrip("@"),
            max_size_mb = ctx.attr.max_size_mb,
            platform = python.platform["image"],
            python = path(python.runtime),
            python_version = python.version,
            site_packages = [path(folder) for folder in site_packages],
            variant = variant_of(ctx),
            wheel = path(ctx.file.wheel),
        )))
        return spec

    spec = write_spec(".spec.json", lambda file: file.path)

    def run(words, outputs, more, inputs, **kwargs):
        arguments = [spec.path] + words + [file.path for file in outputs + more]
        run_tool(ctx, "image", arguments, inputs = [depset([spec] + inputs + more)], outputs = outputs, mnemonic = "TorchImage", **kwargs)

    layers = [ctx.actions.declare_directory("%s.layers/%s" % (ctx.label.name, name)) for name in _LAYERS]
    for name, layer in zip(_LAYERS, layers):
        run(["layer", name], [layer], [], sources.get(name, site_packages), execution_requirements = _UNCACHED)
    image = ctx.actions.declare_directory(ctx.label.name + ".oci")
    tag, sizes, script = [ctx.actions.declare_file(ctx.label.name + suffix) for suffix in (".tag", ".sizes.json", ".push")]
    run(["assemble"], [image, sizes], layers, everything, execution_requirements = _UNCACHED | {"no-sandbox": ""})
    run(["tag"], [tag], [], everything)

    tools = [ctx.file._action_python, ctx.file._run, write_spec(".push.json", lambda file: file.short_path)]
    paths = dict(zip(["python", "run", "spec"], [shell.quote("./" + file.short_path) for file in tools]))
    ctx.actions.write(script, _PUSH.format(workspace = shell.quote(ctx.workspace_name), **paths), is_executable = True)
    return [
        DefaultInfo(files = depset([image, tag])),
        OutputGroupInfo(sizes = depset([sizes]), tag = depset([tag])),
        _PushInfo(script = script, runfiles = ctx.runfiles(everything + tools + ctx.files._tools + [ctx.file._crane])),
    ]

_PushInfo = provider(doc = "How to publish an image without building it first.", fields = ["runfiles", "script"])

_image = rule(
    implementation = _image_impl,
    attrs = PACKAGING_TOOL_ATTRS | DISTRIBUTION_ATTRS | VARIANT_ATTRS | {
        "base": attr.label(allow_files = True, mandatory = True),
        "entrypoint": attr.string_list(),
        "env": attr.string_dict(),
        "wheel": attr.label(allow_single_file = [".whl"], providers = [PackageInfo]),
        "_crane": attr.label(default = Label("@fatwood_crane//:programs"), allow_single_file = True),
        "_site_packages": attr.label_list(default = [Label("//libs:py_torch"), Label("//libs:py_extra")]),
    },
    cfg = to_variant,
)

def _push_impl(ctx):
    push = ctx.attr.image[_PushInfo]
    executable = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.symlink(output = executable, target_file = push.script, is_executable = True)
    return [DefaultInfo(executable = executable, runfiles = push.runfiles)]

_push = rule(implementation = _push_impl, attrs = {"image": attr.label(providers = [_PushInfo])}, executable = True)

def torch_image(name, wheel, base, *, entrypoint = ["python3"], env = {}, variant = "", max_size_mb = 10240, **kwargs):
    """A reproducible OCI image: `base`, then the lock's Python and wheels, then `wheel`.

    Building it gives `<name>.oci`, an OCI layout, and `<name>.tag`, a digest of its inputs.
    `bazel run :<name>.push -- REPOSITORY` builds and pushes it only if that tag is missing there.

    Args:
      name: The target's name.
      wheel: A `torch_wheel`.
      base: An OCI layout, as a folder, its files or a tar file. It needs glibc 2.28 and libstdc++.
      entrypoint: The image's command.
      env: Variables to add to those of `base`.
      variant: As in `torch_test_bundle`.
      max_size_mb: The compressed size past which the build fails.
      **kwargs: Attributes that all rules have. By default it is `manual`, being gigabytes.
    """
    kwargs = {"tags": ["manual"]} | kwargs
    _image(name = name, wheel = wheel, base = base, entrypoint = entrypoint, env = env, variant = checked_variant(name, variant), max_size_mb = max_size_mb, **kwargs)
    _push(name = name + ".push", image = name, **kwargs)
