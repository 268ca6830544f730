"""Fatwood's wheel, in any variant."""

load("//:torch_libs.bzl", "torch_wheel")
load("//:version.bzl", "VERSION")

def fatwood_wheel(name, variant = "", version_suffix = "", **kwargs):
    torch_wheel(
        name = name,
        distribution = "fatwood",
        entry_points = {
            "console_scripts": ["fatwood = fatwood._cli.main:main"],
            "torch_dynamo_backends": ["fatwood = fatwood.training._wrapper.backend:compile_graph"],
        },
        extras = {
            "distributed": ["highspy>=1.8"],
            "generate": ["tokenizers>=0.21"],
            "onnx": ["onnx>=1.17"],
        },
        files = {Label("//packages:third_party"): ".dist-info/licenses/third_party"},
        license_file = Label("//:LICENSE"),
        packages = ["fatwood"],
        readme = Label("//:README.md"),
        requires = ["numpy"],
        summary = "A native runtime for PyTorch models",
        variant = variant,
        version = VERSION + version_suffix,
        deps = ["//python:cpp_extension"],
        **kwargs
    )
