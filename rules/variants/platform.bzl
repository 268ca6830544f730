"""The platform that a target is built for, and how a package chooses another."""

load("@fatwood_platforms//:host.bzl", "HOST")
load(":platforms.bzl", "PLATFORMS")

PlatformInfo = provider(doc = "The platform that is built for.", fields = {"name": "Its key in `PLATFORMS`, or empty if it has none."})

def _current_platform_impl(ctx):
    return [PlatformInfo(name = ctx.attr.platform)]

_current_platform = rule(implementation = _current_platform_impl, attrs = {"platform": attr.string()})

def by_platform(values, default):
    """A `select` with a value for some keys of `PLATFORMS`."""
    return select({Label("//config:is_" + name): value for name, value in values.items()} | {"//conditions:default": default})

def current_platform(name):
    _current_platform(name = name, platform = by_platform({platform: platform for platform in PLATFORMS}, ""))

PLATFORM_ATTRS = {"_platform": attr.label(default = Label("//rules:platform"))}

def platform_of(ctx):
    """The name of the row, for a rule with `PLATFORM_ATTRS`."""
    return ctx.attr._platform[PlatformInfo].name or fail("%s: this platform has no packages. There are: %s." % (ctx.label, ", ".join(PLATFORMS)))

def checked_platform(name, platform):
    """`platform`, which may also be empty."""
    if platform and platform not in PLATFORMS:
        fail("%s: %r is no platform. There are: %s." % (name, platform, ", ".join(PLATFORMS)))
    return platform

PLATFORMS_OPTION = "//command_line_option:platforms"
HOST_OPTION = "//command_line_option:host_platform"

def platforms_for(platform, settings):
    """The value of --platforms for that row, or as it is for an empty name.

    Args:
      platform: A key of `PLATFORMS`, or empty.
      settings: A transition's, with both options above.

    Returns:
      A list of labels. This machine's row keeps Bazel's own label, and so its output folder.
    """
    if not platform:
        return [str(label) for label in settings[PLATFORMS_OPTION]]
    return [str(settings[HOST_OPTION] if platform == HOST else Label("//config:" + platform))]
