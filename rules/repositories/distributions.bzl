"""What the rules know of the locked torch and Python. All of it is read from their files."""

load(":platforms.bzl", "PLATFORMS")

TorchInfo = provider(
    doc = "An unpacked torch wheel, beside the wheels that it needs.",
    fields = {
        "cuda_archs": "The architectures that it was built for, in any spelling of --cuda_archs.",
        "cuda_version": "Such as 13.0, or empty for a CPU-only torch.",
        "cxx11_abi": "The value of _GLIBCXX_USE_CXX11_ABI, as a bool.",
        "cxx_standard": "The oldest C++ standard that its headers accept, such as 20.",
        "include": "The folder with torch/, pybind11/ and what the shortcuts of a compile need.",
        "libraries": "Short name: shared library.",
        "locked": "Whether Fatwood unpacked it from a lock.",
        "runtime": "The folders that hold those libraries and all that they load.",
        "version": "Such as 2.14.1+cu130.",
    },
)

PythonInfo = provider(
    doc = "A CPython to compile against.",
    fields = {
        "include": "The folder with Python.h.",
        "platform": "Its row of platforms.bzl.",
        "runtime": "The folder with bin/ and lib/.",
        "version": "Such as 3.11.",
    },
)

def _torch_distribution_impl(ctx):
    return [TorchInfo(
        cuda_archs = ctx.attr.cuda_archs,
        cuda_version = ctx.attr.cuda_version,
        cxx11_abi = ctx.attr.cxx11_abi,
        cxx_standard = ctx.attr.cxx_standard,
        include = ctx.file.include,
        libraries = {name: target.files.to_list()[0] for target, name in ctx.attr.libraries.items()},
        locked = ctx.attr.locked,
        runtime = ctx.files.runtime,
        version = ctx.attr.version,
    )]

torch_distribution = rule(
    implementation = _torch_distribution_impl,
    attrs = {
        "cuda_archs": attr.string(),
        "cuda_version": attr.string(),
        "cxx11_abi": attr.bool(),
        "cxx_standard": attr.int(),
        "include": attr.label(allow_single_file = True),
        "libraries": attr.label_keyed_string_dict(allow_files = True),
        "locked": attr.bool(),
        "runtime": attr.label_list(allow_files = True),
        "version": attr.string(),
    },
)

def _python_distribution_impl(ctx):
    return [PythonInfo(include = ctx.file.include, platform = PLATFORMS[ctx.attr.platform], runtime = ctx.file.runtime, version = ctx.attr.version)]

python_distribution = rule(
    implementation = _python_distribution_impl,
    attrs = {
        "include": attr.label(allow_single_file = True),
        "platform": attr.string(),
        "runtime": attr.label(allow_single_file = True),
        "version": attr.string(),
    },
)

def _outside_folder_impl(ctx):
    link = ctx.actions.declare_symlink(ctx.attr.out)
    ctx.actions.symlink(output = link, target_path = ctx.attr.path)
    return [DefaultInfo(files = depset([link]), runfiles = ctx.runfiles([link]))]

outside_folder = rule(
    doc = "A link to a folder of this machine, which Bazel neither lists nor hashes.",
    implementation = _outside_folder_impl,
    attrs = {"out": attr.string(), "path": attr.string()},
)

def _not_offered_impl(ctx):
    fail("fatwood: " + ctx.attr.message)

not_offered = rule(
    doc = "Stands for what a platform lacks, and fails the analysis of all that depends on it.",
    implementation = _not_offered_impl,
    attrs = {"message": attr.string()},
    executable = True,
)

DISTRIBUTION_ATTRS = {
    "_python": attr.label(default = Label("//rules:python"), providers = [PythonInfo]),
    "_torch": attr.label(default = Label("@fatwood_torch//:torch"), providers = [TorchInfo]),
}
