"""Declares Fatwood's repositories, for the module extension and for WORKSPACE alike."""

load(":repositories/hub.bzl", "hub")
load(":repositories/local_gpu.bzl", "local_gpu_repository")
load(":repositories/locked.bzl", "locked_repository")

_TOOLCHAIN_LOCK = Label("//locks:toolchain.json")

_OWN_LOCKS = {
    "2.14.1": Label("//locks:torch-2.14.1.json"),
    "2.11.0": Label("//locks:torch-2.11.0.json"),
}

# Repository of a torch lock: its kind, its arguments and what it holds.
_PARTS = {
    "cuda_headers": ("cuda_headers", [], "CUDA's headers"),
    "extra": ("site_packages", ["extra"], "the lock's extra wheels"),
    "nvcc": ("nvcc", [], "nvcc"),
    "pytest": ("site_packages", ["pytest"], "pytest"),
    "python": ("python", [], "Python"),
    "torch": ("torch", [], "torch and its wheels (3 GB, once for each user)"),
}

def declare_repositories(locks):
    """Declares the repositories. None is fetched until a target needs it.

    Args:
      locks: The workspace's own torch locks by name. The first is the default.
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
    local_gpu_repository(name = "fatwood_local_gpu")

    locks = locks | {name: lock for name, lock in _OWN_LOCKS.items() if name not in locks}
    for name, lock in locks.items():
        if name == "default" or not name.replace(".", "").replace("_", "").replace("-", "").isalnum():
            fail("fatwood: %r cannot name a lock. Use letters, digits and ._-, and not \"default\"." % name)
        for part, (kind, arguments, description) in _PARTS.items():
            locked_repository(
                name = "fatwood_%s_%s" % (name, part),
                kind = kind,
                lock = lock,
                arguments = arguments,
                description = description,
            )
    aliases = {part: "@fatwood_{}_%s//:%s" % (part, kind) for part, (kind, _, _) in _PARTS.items()}
    hub(
        name = "fatwood_torch",
        locks = locks.keys(),
        parts = aliases | {
            "python": "@fatwood_{}_python//:distribution",
            "python_api": "@fatwood_{}_python//:api",
            "python_runtime": "@fatwood_{}_python//:runtime",
            "site_packages": "@fatwood_{}_torch//:site_packages",
        },
    )
