"""Declares Fatwood's repositories, for the module extension and for WORKSPACE alike."""

load(":platforms.bzl", "PLATFORMS")
load(":repositories/existing.bzl", "existing_repository")
load(":repositories/host.bzl", "platforms_repository")
load(":repositories/hub.bzl", "hub")
load(":repositories/local_gpu.bzl", "local_gpu_repository")
load(":repositories/locked.bzl", "locked_repository")
load(":repositories/origins.bzl", "torch_installed", "torch_lock")
load(":variants/python.bzl", "python_repositories")

_SUPPORT_LOCK = Label("//locks:support.json")
_TOOLCHAIN_LOCK = Label("//locks:toolchain.json")

# Group of support.json: the kind of its repository.
_SUPPORT = {"crane": "programs", "cython": "site_packages", "packaging": "site_packages", "patchelf": "programs", "runtime_headers": "headers", "stubgen": "site_packages"}

# The first is the default.
TORCH_VERSIONS = ["2.16.0", "2.14.1", "2.11.0"]

_OWN_LOCKS = {version: Label("//locks:torch-%s.json" % version) for version in TORCH_VERSIONS}

# Repository of a torch: its kind, its arguments and what it holds.
_PARTS = {
    "cuda_headers": ("cuda_headers", [], "CUDA's headers"),
    "extra": ("site_packages", ["extra"], "the lock's extra wheels"),
    "libraries": ("libraries", [], "the lock's libraries"),
    "nvcc": ("nvcc", [], "nvcc"),
    "pytest": ("site_packages", ["pytest"], "pytest"),
    "python": ("python", [], "Python"),
    "torch": ("torch", [], "torch and its wheels (3 GB, once for each user)"),
}

def _declare_torch(name, origin, first_lock):
    if name == "default" or name.endswith(".cuda") or not name.replace(".", "").replace("_", "").replace("-", "").isalnum():
        fail("fatwood: %r cannot name a torch. Use letters, digits and ._-, and not \"default\" or \"*.cuda\"." % name)
    for part, (kind, arguments, description) in _PARTS.items():
        common = {"description": description, "kind": kind}
        if origin.existing and part == "libraries":
            locked_repository(name = "fatwood_%s_%s" % (name, part), **(common | first_lock))
        elif origin.existing:
            existing_repository(name = "fatwood_%s_%s" % (name, part), part = part, **(common | origin.existing))
        for suffix, lock in origin.locks.items():
            locked_repository(name = "fatwood_%s%s_%s" % (name, suffix, part), arguments = arguments, **(common | lock))
            for platform in [platform for platform, row in PLATFORMS.items() if "markers" in row]:
                locked_repository(name = "fatwood_%s%s.%s_%s" % (name, suffix, platform, part), arguments = arguments, platform = platform, **(common | lock))

def _declare_cross_tools():
    aliases = {}
    for platform, row in PLATFORMS.items():
        for kind, description in {"compilers": "the compilers for ", "runner": "the emulator for "}.items():
            repository = "fatwood_%s.%s" % (kind, platform)
            locked_repository(name = repository, kind = kind, lock = _TOOLCHAIN_LOCK, arguments = [platform], description = description + row["title"])
            for target in [kind] + {"compilers": ["everything", "third_party"], "runner": ["files"]}[kind]:
                aliases["%s/%s" % (platform, target)] = "@%s//:%s" % (repository, target)
    for choice, platform, version in python_repositories():
        repository = "fatwood_python%s.%s" % (version, platform)
        locked_repository(name = repository, kind = "python", lock = _SUPPORT_LOCK, platform = platform, python_version = version, description = "Python " + version)
        aliases |= {"%s/%s" % (choice, target): "@%s//:%s" % (repository, target) for target in ("api", "distribution")}
    platforms_repository(name = "fatwood_platforms", aliases = aliases)

def declare_repositories(origins):
    """Declares the repositories. None is fetched until a target needs it.

    Args:
      origins: The workspace's own values of origins.bzl by name. The first is the default.
    """
    locked_repository(
        name = "fatwood_compilers",
        kind = "compilers",
        lock = _TOOLCHAIN_LOCK,
        description = "clang, lld, gcc and the sysroot",
    )
    locked_repository(
        name = "fatwood_action_python",
        kind = "action_python",
        lock = _TOOLCHAIN_LOCK,
        description = "the Python that build actions run on",
    )
    for group, kind in _SUPPORT.items():
        locked_repository(name = "fatwood_" + group, kind = kind, lock = _SUPPORT_LOCK, arguments = [group], description = group)
    _declare_cross_tools()
    local_gpu_repository(name = "fatwood_local_gpu")

    origins = origins | {name: torch_lock(lock) for name, lock in _OWN_LOCKS.items() if name not in origins}
    origins.setdefault("installed", torch_installed(python = ""))
    first_lock = [origin.locks[""] for origin in origins.values() if origin.locks][0]
    for name, origin in origins.items():
        _declare_torch(name, origin, first_lock)
    choices = {"default": origins.keys()[0]} | {name: name for name in origins}
    aliases = {part: "@fatwood_{}_%s//:%s" % (part, kind) for part, (kind, _, _) in _PARTS.items()}
    hub(
        name = "fatwood_torch",
        choices = choices,
        locked = [choice for choice, name in choices.items() if origins[name].locks],
        follows_platform = True,
        split = [choice for choice, name in choices.items() if len(origins[name].locks) > 1],
        parts = aliases | {
            "python": "@fatwood_{}_python//:distribution",
            "python_api": "@fatwood_{}_python//:api",
            "python_runtime": "@fatwood_{}_python//:runtime",
            "site_packages": "@fatwood_{}_torch//:site_packages",
        },
    )
