"""Which targets of this folder a release holds."""

load("@fatwood_platforms//:host.bzl", "HOST")
load("//rules:platforms.bzl", "PLATFORMS")

# The other platforms that have torch.
WITH_TORCH = [name for name, row in PLATFORMS.items() if "markers" in row and name != HOST]

# All but those, which take as long again to build.
QUICK_PACKAGES = ["core_archive_" + platform for platform in PLATFORMS] + ["cpu_archive", "cpu_wheel", "gpu_archive", "gpu_tests", "gpu_wheel", "inference_wheel"]

CROSS_PACKAGES = [kind + platform for kind in ("cpu_archive_", "cpu_wheel_") for platform in WITH_TORCH]

BINDINGS = ["//dotnet:nuget", "//java:core_jar", "//java:jar", "//java:pom"]
