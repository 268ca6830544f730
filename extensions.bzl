"""The module extension that supplies torch, Python, CUDA and the compilers.

A workspace uses it only to bring locks of its own:

    torch = use_extension("@fatwood//:extensions.bzl", "torch")
    torch.lock(name = "mine", file = "//:torch.lock.json")

The first is the default, and `--@fatwood//config:torch=NAME` chooses another.
"""

load("//rules:repositories/declare.bzl", "declare_repositories")

def _torch_impl(mctx):
    # A process has one torch, so only the root module chooses it.
    declare_repositories({tag.name: tag.file for module in mctx.modules if module.is_root for tag in module.tags.lock})
    return mctx.extension_metadata(reproducible = True)

torch = module_extension(
    implementation = _torch_impl,
    tag_classes = {
        "lock": tag_class(attrs = {
            "file": attr.label(mandatory = True, doc = "A lock that `@fatwood//tools:lock` wrote."),
            "name": attr.string(mandatory = True),
        }),
    },
)
