"""Unit tests for the spellings of CUDA architectures."""

load("@bazel_skylib//lib:unittest.bzl", "asserts", "unittest")
load("//rules:cuda/archs.bzl", "parse_archs")
load("//rules:cuda/flags.bzl", "clang_options")

_SUPPORTED = [75, 80, 86, 89, 90, 100, 103, 120, 121]

_GOOD = {
    "\t8.0 ;; 8.0,  9.0 + ptx \r\n": "sm_80 sm_90 compute_90",
    "10.0f 12.0+PTX": "sm_100f sm_120 compute_120",
    "8.0 8.6": "sm_80 sm_86",
    "8.0;9.0a": "sm_80 sm_90a",
    "80,90": "sm_80 compute_80 sm_90 compute_90",
    "80-real;90-virtual": "sm_80 compute_90",
    "9.0;8.0;9.0+PTX": "sm_80 sm_90 compute_90",
    "Ampere;hopper": "sm_80 sm_86 compute_86 sm_90 compute_90",
    "Hopper": "sm_90 compute_90",
    "all-major": "sm_75 sm_80 sm_90 sm_100 sm_120 compute_120",
    "compute_80:compute_80,sm_80,sm_86": "sm_80 compute_80 sm_86",
    "sm_80;compute_90:sm_90": "sm_80 sm_90",
    "torch": "sm_75 sm_90",
}
_BAD = ["", " ; ", "8", "8.", "8.00", "7.0", "Volta", "Hoper", "sm80", "sm_", "8.0a", "9.0f", "9.0+PTXX", "080", "compute_70:sm_80", "compute_80:", "+PTX", "a", "1.00"]

# What nvcc 12.8 lists, and what only it accepts or refuses.
_CUDA_12_8 = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120]
_GOOD_IN_12_8 = {
    "Blackwell": "sm_100 sm_120 compute_120",
    "Pascal;volta": "sm_60 sm_61 compute_61 sm_70 compute_70",
    "10.0a 5.0": "sm_50 sm_100a",
}
_BAD_IN_12_8 = ["10.0f", "10.3", "Blackwell+Tegra"]

def _describe(archs):
    return " ".join([kind + arch.name for arch in archs for kind, wanted in (("sm_", arch.sass), ("compute_", arch.ptx)) if wanted])

def _archs_test_impl(ctx):
    env = unittest.begin(ctx)
    for text, expected in _GOOD.items():
        asserts.equals(env, expected, _describe(parse_archs(text, _SUPPORTED, {"torch": "sm_75 sm_90"}).archs), repr(text))
    for text in _BAD:
        asserts.true(env, "Valid: 7.5 8.0 8.6" in (parse_archs(text, _SUPPORTED).error or ""), repr(text))
    for text, expected in _GOOD_IN_12_8.items():
        asserts.equals(env, expected, _describe(parse_archs(text, _CUDA_12_8).archs), repr(text))
    for text in _BAD_IN_12_8:
        asserts.true(env, "Valid: 5.0 5.2" in (parse_archs(text, _CUDA_12_8).error or ""), repr(text))

    # Every subset, in each tool's spelling, reads back as itself.
    for mask in range(1, 1 << len(_SUPPORTED), 7):
        chosen = [number for index, number in enumerate(_SUPPORTED) if mask >> index & 1]
        for text in (
            " ".join(["%d.%d" % (n // 10, n % 10) for n in reversed(chosen)]),
            ",".join(["%d-real" % n for n in chosen]),
            ";".join(["compute_%d:sm_%d" % (n, n) for n in chosen + chosen]),
        ):
            asserts.equals(env, " ".join(["sm_%d" % n for n in chosen]), _describe(parse_archs(text, _SUPPORTED).archs))
    return unittest.end(env)

archs_test = unittest.make(_archs_test_impl)

def _translation_test_impl(ctx):
    env = unittest.begin(ctx)
    options = clang_options(["-O3", "--expt-relaxed-constexpr", "-Xptxas", "-v,-O2", "-Xcompiler=-Wall", "--threads", "4", "-maxrregcount=32", "-DX"])
    asserts.equals(env, ["-O3", "-Wall", "-DX"], options.compiler)
    asserts.equals(env, ["-v", "-O2", "--maxrregcount=32"], options.ptxas)
    return unittest.end(env)

translation_test = unittest.make(_translation_test_impl)
