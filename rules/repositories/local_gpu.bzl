"""`@fatwood_local_gpu`, which is fetched only for `--cuda_archs=native`."""

def _local_gpu_impl(rctx):
    archs = []
    if rctx.which("nvidia-smi"):
        result = rctx.execute(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"])
        archs = result.stdout.split("\n") if result.return_code == 0 else []
    rctx.file("BUILD.bazel", """\
load("{}", "local_gpu")

local_gpu(name = "gpu", archs = {}, visibility = ["//visibility:public"])
""".format(Label("//rules:cuda/toolkit.bzl"), [arch.strip() for arch in archs if arch.strip()]))

local_gpu_repository = repository_rule(
    implementation = _local_gpu_impl,
    local = True,
    configure = True,
)
