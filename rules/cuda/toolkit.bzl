"""The locked CUDA toolkit, and the architectures to compile for."""

load("@bazel_skylib//rules:common_settings.bzl", "BuildSettingInfo")
load(":cuda/archs.bzl", "parse_archs")
load(":repositories/distributions.bzl", "TorchInfo")

_NvccInfo = provider(doc = "nvcc and its tools.", fields = ["archs", "device_runtime", "folder"])
_LocalGpuInfo = provider(doc = "This machine's GPUs.", fields = ["archs"])

CudaInfo = provider(
    doc = "All that a CUDA compile needs.",
    fields = {
        "default_archs": "The value of --cuda_archs.",
        "device_runtime": "libcudadevrt.a.",
        "files": "The toolkit's folder and the headers' folder.",
        "include_flags": "The flags that find the headers.",
        "path": "The toolkit's folder.",
        "supported_archs": "The numbers that nvcc accepts.",
        "torch_archs": "The architectures that torch was built for.",
    },
)

def _cuda_toolkit_impl(ctx):
    return [_NvccInfo(archs = ctx.attr.archs, device_runtime = ctx.file.device_runtime, folder = ctx.file.folder)]

cuda_toolkit = rule(
    implementation = _cuda_toolkit_impl,
    attrs = {
        "archs": attr.int_list(),
        "device_runtime": attr.label(allow_single_file = True),
        "folder": attr.label(allow_single_file = True),
    },
)

def _local_gpu_impl(ctx):
    return [_LocalGpuInfo(archs = ctx.attr.archs)]

local_gpu = rule(implementation = _local_gpu_impl, attrs = {"archs": attr.string_list()})

def cuda_include_dirs(folder):
    return [folder.path, folder.path + "/cccl"]

def _current_cuda_impl(ctx):
    nvcc = ctx.attr._nvcc[_NvccInfo]
    return [CudaInfo(
        default_archs = ctx.attr._archs[BuildSettingInfo].value,
        device_runtime = nvcc.device_runtime,
        files = [nvcc.folder, ctx.file._headers],
        include_flags = ["-isystem" + folder for folder in cuda_include_dirs(ctx.file._headers)],
        path = nvcc.folder.path,
        supported_archs = nvcc.archs,
        torch_archs = ctx.attr._torch[TorchInfo].cuda_archs,
    )]

current_cuda = rule(
    implementation = _current_cuda_impl,
    attrs = {
        "_archs": attr.label(default = Label("//config:cuda_archs")),
        "_headers": attr.label(default = Label("@fatwood_torch//:cuda_headers"), allow_single_file = True),
        "_nvcc": attr.label(default = Label("@fatwood_torch//:nvcc")),
        "_torch": attr.label(default = Label("@fatwood_torch//:torch")),
    },
)

def target_archs(label, cuda, own, gpu, strict = True):
    """Returns a target's architectures.

    Args:
      label: The target, for the message.
      cuda: A `CudaInfo`.
      own: The target's `archs`, which override the flag unless empty.
      gpu: A `local_gpu` target.
      strict: Whether a bad list fails. Otherwise it is empty, and the user's target reports it.

    Returns:
      The `archs` of `parse_archs`.
    """
    text = own or cuda.default_archs
    native_archs = ";".join(gpu[_LocalGpuInfo].archs)
    parsed = parse_archs(text, cuda.supported_archs, {"native": native_archs, "torch": cuda.torch_archs})
    error = parsed.error
    if "native" in text.lower() and not native_archs:
        error = "native asks for this machine's GPU, and nvidia-smi finds none. List the architectures, such as 8.0;9.0+PTX."
    if error and strict:
        fail("%s: in %s %r: %s" % (label, "archs" if own else "--cuda_archs", text, error))
    return [] if error else parsed.archs
