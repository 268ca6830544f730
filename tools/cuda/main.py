"""Runs one pass over a CUDA file: one architecture's device code, or the host code."""

from collections.abc import Sequence

from tools.compile import unit
from tools.cuda import clang_cuda, nvcc


def main(argv: Sequence[str]) -> int:
    parser = unit.parser(__doc__)
    parser.add_argument("--pass", dest="which", choices=["device", "host"], required=True)
    parser.add_argument("--cuda_compiler", choices=["nvcc", "clang"], required=True)
    parser.add_argument("--toolkit", required=True)
    parser.add_argument("--identity", required=True, help="unique to this target and file")
    parser.add_argument("--arch", required=True, help="this pass's, or the newest for the host")
    parser.add_argument("--arch_list", required=True, help="the value of __CUDA_ARCH_LIST__")
    parser.add_argument("--rdc", action="store_true")
    parser.add_argument("--cubin", help="an output of the device pass, beside the PTX")
    parser.add_argument("--stub", help="nvcc's launch stubs, from a device pass to the host's")
    for name in ("cuda_flag", "ptxas_flag", "image"):
        parser.add_argument(f"--{name}", action="append", default=[])
    options = parser.parse_args(argv)
    if unit.takes_earlier_result(options):
        return 0

    compiler = nvcc if options.cuda_compiler == "nvcc" else clang_cuda
    run_pass = compiler.compile_device if options.which == "device" else compiler.compile_host
    with unit.scratch_folder(options.output) as scratch:
        return 0 if run_pass(unit.Unit(options, scratch, options.cuda_flag)) else 1
