"""What Fatwood's own linters, tests and benchmarks need. No dependent fetches any of it."""

load(":repositories/locked.bzl", "locked_repository")

_LOCK = Label("//locks:development.json")

# Projects whose source releases are built unchanged: version and checksum.
_PROJECTS = {
    "torch_scatter": ("2.1.2", "69b3aa435f2424ac6a1bfb6ff702da6eb73b33ca0db38fb26989c74159258e47"),
    "torch_spline_conv": ("1.2.2", "ed45a81da29f774665dbdd4709d7e534cdf16d2e7006dbd06957f35bd09661b2"),
}

# buildifier: disable=unnamed-macro
def declare_development_repositories():
    """Declares the repositories."""
    for group in ("clangd", "consumers", "jdk", "linters", "mpi"):
        locked_repository(name = "fatwood_" + group, kind = "programs", lock = _LOCK, arguments = [group], description = group)
    for group in ("adapters", "benchmarks", "cache_server", "clients", "digits", "inspection", "models", "mypy", "onnx_models", "onnxruntime", "openvino", "opinfo", "ort_training", "readers", "trainer", "vision"):
        locked_repository(name = "fatwood_" + group, kind = "site_packages", lock = _LOCK, arguments = [group], description = group)
    for name, (version, sha256) in _PROJECTS.items():
        locked_repository(
            name = name,
            kind = "source_release",
            lock = Label("//locks:torch-2.14.1.json"),
            arguments = [name.replace("_", "-"), version, sha256],
            build_file = Label("//examples/%s:project.BUILD" % name),
            description = name,
        )

development = module_extension(implementation = lambda _: declare_development_repositories())
