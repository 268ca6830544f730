"""Finds the unpacked wheels behind a `pip.parse` hub of rules_python.

The hub has only aliases, which no repository rule can follow, so their BUILD files are read. Each
names a repository `<hub>_<Python's version>_<package>[_<platform>]` of the same extension.
"""

load(":platforms.bzl", "PLATFORMS")
load(":repositories/host.bzl", "host_name")

def _canonical(repository, target):
    return "@@%s//%s" % (repository, target)  # buildifier: disable=canonical-repository

def _root(rctx, repository):
    return rctx.path(Label(_canonical(repository, ":BUILD.bazel"))).dirname

def _wheel_repository(rctx, hub, package, version):
    """The canonical name of the package's repository for our platform, or None."""
    apparent = hub.workspace_name.replace("~", "+").rpartition("+")[2]
    stem = "%s_%s_%s" % (apparent, "".join(version.split(".")[:2]), package)
    strings = rctx.read(Label(_canonical(hub.workspace_name, package + ":BUILD.bazel"))).split('"')
    names = sorted([name for name in strings if name.startswith(stem)])
    machine, system = [PLATFORMS[host_name(rctx)]["markers"][key] for key in ("platform_machine", "sys_platform")]
    ours = [name for name in names if machine in name and system in name and "musl" not in name and "freethreaded" not in name]
    portable = [name for name in names if name == stem or "_none_any" in name]
    return hub.workspace_name.removesuffix(apparent) + (ours + portable)[0] if ours or portable else None

def read_hub(rctx, hub, version):
    """Fetches torch and NVIDIA's wheels.

    Args:
      rctx: The context of the repository that needs them.
      hub: Any label of the hub.
      version: The version of Python.

    Returns:
      A struct. `folders` has the `site-packages` of each, torch's first. `labels` has the hub's
      Python targets for the parts "torch" and "pytest".
    """
    names = sorted([path.basename for path in _root(rctx, hub.workspace_name).readdir()])
    wanted = [name for name in names if name in ("numpy", "pytest", "torch") or name.startswith("nvidia_")]
    repositories = {name: _wheel_repository(rctx, hub, name, version) for name in wanted}
    if not repositories.get("torch"):
        fail("fatwood: the hub of %s has no torch for Python %s and %s. Give torch.pip the python_version of its pip.parse." % (hub, version, PLATFORMS[host_name(rctx)]["title"]))

    # torch needs these through extras of cuda-toolkit, which a requirements file often leaves out.
    nvidia = [name for name in wanted if name.startswith("nvidia_") and repositories[name]]
    return struct(
        folders = [_root(rctx, repositories[name]).get_child("site-packages") for name in ["torch"] + nvidia],
        labels = {
            part: [_canonical(hub.workspace_name, name) for name in packages if repositories.get(name)]
            for part, packages in {"pytest": ["pytest"], "torch": ["torch", "numpy"] + nvidia}.items()
        },
    )
