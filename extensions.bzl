"""The module extension that supplies torch, Python, CUDA and the compilers.

A workspace uses it only to bring a torch of its own:

    torch = use_extension("@fatwood//:extensions.bzl", "torch")
    torch.lock(name = "mine", file = "//:requirements.txt", python_version = "3.12")

`--@fatwood//config:torch=NAME` chooses among several. The default is the first `lock`, or else the
first `pip`, or else the first `installed`.
"""

load("//rules:repositories/declare.bzl", "declare_repositories")
load("//rules:repositories/origins.bzl", "torch_installed", "torch_lock", "torch_pip")

def _torch_impl(mctx):
    origins = {}

    # A process has one torch, so only the root module chooses it.
    for tags in [module.tags for module in mctx.modules if module.is_root]:
        named = [(tag.name, torch_lock(tag.file, tag.cuda_file, tag.python_version)) for tag in tags.lock]
        named += [(tag.name, torch_pip(tag.torch, tag.python_version)) for tag in tags.pip]
        named += [(tag.name, torch_installed(tag.python, tag.cuda_home)) for tag in tags.installed]
        for name, origin in named:
            if name in origins:
                fail("fatwood: MODULE.bazel names two torches %r. Rename one." % name)
            origins[name] = origin
    declare_repositories(origins)
    return mctx.extension_metadata(reproducible = True)

_lock = tag_class(
    doc = "A torch that Fatwood downloads by a lock.",
    attrs = {
        "name": attr.string(mandatory = True, doc = "Its value of `--torch`."),
        "file": attr.label(mandatory = True, doc = "A `.json` lock, or a requirements file with hashes."),
        "cuda_file": attr.label(doc = "Another such file, used in place of `file` when CUDA is on."),
        "python_version": attr.string(doc = "Such as \"3.12\". A requirements file needs it."),
    },
)

_installed = tag_class(
    doc = "The torch that is installed in an interpreter of this machine.",
    attrs = {
        "name": attr.string(mandatory = True, doc = "Its value of `--torch`."),
        "python": attr.string(default = "python3", doc = "A program on `PATH`, an absolute path, or a path from the workspace's root."),
        "cuda_home": attr.string(doc = "The absolute path of a CUDA toolkit, for a torch that has none in wheels."),
    },
)

_pip = tag_class(
    doc = "The torch of a `pip.parse` hub of rules_python.",
    attrs = {
        "name": attr.string(mandatory = True, doc = "Its value of `--torch`."),
        "torch": attr.label(mandatory = True, doc = "Such as `@pip//torch`."),
        "python_version": attr.string(mandatory = True, doc = "As given to `pip.parse`."),
    },
)

torch = module_extension(
    implementation = _torch_impl,
    tag_classes = {"installed": _installed, "lock": _lock, "pip": _pip},
)
