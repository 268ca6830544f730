"""`@fatwood_platforms`: this machine's row of platforms.bzl, and the tools for the other rows."""

load(":platforms.bzl", "PLATFORMS")

def host_name(rctx):
    """The name of this machine's row.

    Args:
      rctx: A repository's context.

    Returns:
      A key of `PLATFORMS`.
    """
    here = "%s-%s" % (rctx.os.name.split(" ")[0], rctx.os.arch)
    hosts = {name: row for name, row in PLATFORMS.items() if "markers" in row}
    for name, row in hosts.items():
        if row["jvm"] == here:
            return name
    fail("fatwood: it builds on %s, and this is %s." % (" or ".join([row["title"] for row in hosts.values()]), here))

def _platforms_impl(rctx):
    rctx.file("host.bzl", "HOST = %r\n" % host_name(rctx))
    rctx.file("BUILD.bazel", "".join([
        "alias(name = %r, actual = %r, visibility = ['//visibility:public'])\n" % pair
        for pair in rctx.attr.aliases.items()
    ]))

platforms_repository = repository_rule(
    implementation = _platforms_impl,
    attrs = {"aliases": attr.string_dict(doc = "They spare MODULE.bazel a repository for each platform.")},
    configure = True,
)
