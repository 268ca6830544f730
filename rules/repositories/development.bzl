"""What Fatwood's own linters, tests and benchmarks need. No dependent fetches any of it."""

load(":platforms.bzl", "PLATFORMS")
load(":repositories/declare.bzl", "TORCH_VERSIONS")
load(":repositories/hub.bzl", "hub")
load(":repositories/locked.bzl", "locked_repository")

_LOCK = Label("//locks:development.json")

# The groups that are tied to torch or to its Python, and the torches that need a lock of their own.
_TIED = ("models", "onnxruntime", "ort_training", "vision")
_OLDER_LOCKS = {"2.11.0": Label("//locks:development-torch-2.11.0.json")}

# Projects whose source releases are built unchanged: version and checksum.
_PROJECTS = {
    "torch_scatter": ("2.1.2", "69b3aa435f2424ac6a1bfb6ff702da6eb73b33ca0db38fb26989c74159258e47"),
    "torch_spline_conv": ("1.2.2", "ed45a81da29f774665dbdd4709d7e534cdf16d2e7006dbd06957f35bd09661b2"),
}

def _declare_following_torch(group):
    locks = {"default": _LOCK} | _OLDER_LOCKS
    for name, lock in locks.items():
        locked_repository(name = "fatwood_%s_%s" % (group, name), kind = "site_packages", lock = lock, arguments = [group], description = group)
    hub(
        name = "fatwood_" + group,
        choices = {torch: torch if torch in locks else "default" for torch in ["default"] + TORCH_VERSIONS + ["installed"]},
        parts = {"site_packages": "@fatwood_%s_{}//:site_packages" % group},
    )

# buildifier: disable=unnamed-macro
def declare_development_repositories():
    """Declares the repositories."""
    for group in ("clangd", "consumers", "dotnet", "jdk", "linters", "llvm_tools", "mpi", "zig"):
        locked_repository(name = "fatwood_" + group, kind = "programs", lock = _LOCK, arguments = [group], description = group)
    (windows,) = [name for name, row in PLATFORMS.items() if "@platforms//os:windows" in row["constraints"]]
    for group in ("dotnet", "jdk"):
        locked_repository(name = "fatwood_%s_windows" % group, kind = "programs", lock = _LOCK, arguments = [group], platform = windows, description = group)
    for group in ("adapters", "benchmarks", "cache_server", "clients", "digits", "executorch", "gguf", "inspection", "mypy", "onnx_models", "openvino", "opinfo", "readers", "trainer"):
        locked_repository(name = "fatwood_" + group, kind = "site_packages", lock = _LOCK, arguments = [group], description = group)
    for group in _TIED:
        _declare_following_torch(group)
    for name, (version, sha256) in _PROJECTS.items():
        locked_repository(
            name = name,
            kind = "source_release",
            lock = Label("//locks:torch-%s.json" % TORCH_VERSIONS[0]),
            arguments = [name.replace("_", "-"), version, sha256],
            build_file = Label("//examples/%s:project.BUILD" % name),
            description = name,
        )

development = module_extension(implementation = lambda _: declare_development_repositories())
