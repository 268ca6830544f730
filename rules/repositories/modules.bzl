"""The modules that MODULE.bazel lists, for WORKSPACE under Bazel 7."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")

# Repository: its project, version and checksum, and whether the archive has a top folder.
_MODULES = {
    "bazel_skylib": ("bazel-skylib", "1.7.1", "bc283cdfcd526a52c3201279cda4bc298652efa898b10b4db0837dc51652756f", False),
    "platforms": ("platforms", "0.0.10", "218efe8ee736d26a3572663b374a253c012b716d8af0c07e842e82f238a0a7ee", False),
    # From 0.0.13, it needs protobuf or bazel_features, and all that those need in turn.
    "rules_cc": ("rules_cc", "0.0.11", "7e2a1f6c5dd908e6e88d7c80257c99d14e16fa985b56342287fddb6a32c435b5", True),
    "rules_python": ("rules_python", "0.22.1", "a5640fddd4beb03e8c1fde5ed7160c0ba6bd477e7d048661c30c06936a26fd63", True),
}

# buildifier: disable=unnamed-macro
def declare_modules():
    for name, (project, version, sha256, has_top) in _MODULES.items():
        maybe(
            http_archive,
            name = name,
            url = "https://github.com/bazelbuild/{0}/releases/download/{1}/{0}-{1}.tar.gz".format(project, version),
            sha256 = sha256,
            strip_prefix = "%s-%s" % (project, version) if has_top else "",
        )
