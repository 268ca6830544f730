"""Generated CUDA kernels, which NVRTC compiles with no GPU, and CUDA graphs, which need one."""

import ctypes
import random
import re
import shutil
import subprocess
import sys

import pytest
import torch

import fatwood
from fatwood.training import api
from ops.formulas import FORMULAS
from tests import masks, models
from tests.optimization import graphs
from tests.training.runs import Run, start

CODE = "add(x0, x1, c0); float32(v0)"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def compiled(inputs, code, architecture=80):
    image = torch.ops.fatwood._compile_to_file(inputs, code, architecture)
    return image.numpy().tobytes()


def compilations(function):
    with fatwood.profiler.profile() as profile:
        function()
    return profile.totals()["NVRTC"].calls if "NVRTC" in profile.totals() else 0


@pytest.mark.parametrize("prefix", ["", "double: "])
def test_every_formula_compiles(prefix):
    steps = [
        f"{each.name}({', '.join([f'v{i}', 'x0', 'x1', 'c0'][: len(each.operands.split())])})"
        for i, each in enumerate(FORMULAS)
    ]
    code = "; ".join([f"{prefix}copy(x0)", *steps, f"float32(v{len(steps)})"])
    assert compiled([torch.ones(2), torch.ones(2)], code).startswith(b"\x7fELF")


@pytest.mark.parametrize("seed", range(8))
def test_the_kernels_of_random_graphs_compile(seed):
    inputs = graphs.exact_inputs(seed, 5)
    program = fatwood.export(graphs.Chain(seed, graphs.EXACT), tuple(inputs))
    codes = re.findall(r'fatwood::fused\(.*"(.*)"', str(program))
    assert codes
    for code in codes:
        count = len(set(re.findall(r"\bx\d+", code)))
        assert compiled((inputs * 6)[:count], code, 90).startswith(b"\x7fELF")


def on_the_host(inputs, scalars, code, tmp_path):
    source, words, outputs = torch.ops.fatwood._source_file(inputs, scalars, code)
    shim = "#define __global__\nstruct { unsigned x; } blockIdx, threadIdx;\n"
    grid = """
        template <typename... T> void call(void (*kernel)(T...), const long long* word) {
          std::apply(kernel, std::tuple{__builtin_bit_cast(T, *word++)...});
        }
        extern "C" void launch(const long long* words) {
          for (blockIdx.x = 0; blockIdx.x * 1024 < words[0]; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < 256; ++threadIdx.x) call(fused, words);
        }"""
    command = ["g++", "-std=c++17", "-include", "tuple", "-shared", "-fPIC", "-xc++", "-", "-o"]
    subprocess.run(
        [*command, tmp_path / "kernel.so"], input=(shim + source + grid).encode(), check=True
    )
    ctypes.CDLL(str(tmp_path / "kernel.so")).launch((ctypes.c_int64 * len(words))(*words))
    return outputs


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_mask_compiles_and_is_the_cpus(tmp_path):
    x, key = torch.randn(5, 40, 9).permute(2, 0, 1), torch.tensor(-(3**38))
    code = "keep(x1, c1); add(v0, x0, c0); float32(v1)"
    assert compiled([x, key], code).startswith(b"\x7fELF")
    (found,) = on_the_host([x, key], [1.0, 0.7], code, tmp_path)
    assert torch.equal(found, masks.mask(key, 0.7, x.shape) + x)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize("seed", range(6))
def test_a_kernels_text_runs_on_the_host_for_every_thread_of_its_grid(seed, tmp_path):
    rng = random.Random(seed)
    x, y, z = (graphs.scattered(each, rng) for each in graphs.exact_inputs(seed, 9))
    stores = "float64(v1); bool(v2); bfloat16(v1); float16(v0)"
    code = f"double: mul(x0, x1); sub(v0, x2, c0); gt(v1, x2); {stores}"
    outputs = on_the_host([x, y, z], [0.5], code, tmp_path)

    product = x.double() * y.double()
    result = product - 0.5 * z.double()
    expected = [result, result > z.double(), result.bfloat16(), product.half().expand_as(result)]
    torch.testing.assert_close(outputs, expected, equal_nan=True)


def test_huge_tensors_and_gpus_newer_than_nvrtc():
    huge = [torch.ones(1, 1).expand(2**20, 2**20), torch.ones(2**20)]
    assert compiled(huge, CODE) != compiled([torch.ones(2, 2), torch.ones(2)], CODE)
    assert b".entry fused" in compiled(huge, CODE, 990)


def test_the_disk_cache_is_used_and_mends_itself(cache):
    inputs = [torch.ones(2)] * 2
    first = compiled(inputs, CODE)
    assert compilations(lambda: compiled([torch.ones(7)] * 2, CODE)) == 0
    (path,) = cache.iterdir()
    for damaged in (b"", path.read_bytes()[:-9]):
        path.write_bytes(damaged)
        assert compilations(lambda: compiled(inputs, CODE)) == 1
    assert compiled(inputs, CODE) == first


def test_ranks_fill_the_cache_at_once(cache):
    script = (
        "import sys, torch, fatwood; print(flush=True); sys.stdin.read(); "
        f"torch.ops.fatwood._compile_to_file([torch.ones(2)] * 2, {CODE!r}, 80)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    ranks = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        rank.stdin.close()
    assert [rank.wait() for rank in ranks] == [0] * 3
    assert len(list(cache.iterdir())) == 1
    assert compilations(lambda: compiled([torch.ones(2)] * 2, CODE)) == 0


def test_a_graph_needs_a_gpu(tmp_path):
    fatwood.export(models.mlp(2, 2), torch.ones(2)).save(tmp_path / "model.fw")
    with pytest.raises(ValueError, match="needs a CUDA device"):
        fatwood.load(tmp_path / "model.fw", cuda_graph=True)


@pytest.mark.gpu
def test_a_kernel_runs_on_the_current_stream():
    x = torch.zeros(1000, device="cuda")
    torch.ops.fatwood.fused([x, x], [1.0], CODE)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        (result,) = torch.ops.fatwood.fused([x.add_(1), x], [1.0], CODE)
        assert result.sum() == 2000


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements():
    rows, columns = torch.arange(2**16, device="cuda") % 3, torch.ones(2**15 + 1, device="cuda")
    (result,) = torch.ops.fatwood.fused([rows[:, None], columns], [], "eq(x0, x1); bool(v0)")
    assert torch.equal(result[:, -1], rows == 1)


@pytest.mark.gpu
def test_a_program_replays(tmp_path):
    model, sizes = models.mlp(4, 8, 2).cuda(), [{0: torch.export.Dim("batch")}]
    fatwood.export(model, torch.ones(2, 4).cuda(), sizes).save(tmp_path / "model.fw")
    program = fatwood.load(tmp_path / "model.fw", "cuda", cuda_graph=True)
    inputs = [torch.randn(size, 4).cuda() for size in [*range(1, 12), 3, 5] for _ in range(3)]
    with fatwood.profiler.profile() as profile:
        outputs = list(map(program, inputs))
    assert profile.totals()["replay"].calls >= 13
    torch.testing.assert_close(outputs, list(map(model, inputs)))

    fatwood.export(models.Function(lambda x: x[x > 0]), torch.ones(2)).save(tmp_path / "model.fw")
    with pytest.raises(ValueError, match="brings a value to the host"):
        fatwood.load(tmp_path / "model.fw", "cuda", cuda_graph=True)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [None, "float16"])
def test_replayed_steps_train_as_plain_ones_do(precision, tmp_path):
    torch.manual_seed(0)
    data = [
        (torch.randint(1000, (4 + i % 2, 6)), torch.randint(10, (4 + i % 2,))) for i in range(12)
    ]
    model = models.Encoder(dropout=0.2).cuda()
    plain = start(tmp_path, model, data[0][0].cuda(), "cuda", precision=precision)
    replayed = Run(tmp_path, device="cuda")
    replayed.module = api.Module(
        tmp_path / "training_model.fw", replayed.state, device="cuda", cuda_graph=True
    )
    losses = {plain: [], replayed: []}
    with fatwood.profiler.profile() as profile:
        for index, batch in enumerate(data):
            for run, own in losses.items():
                own.append(run.module(*batch))
                if index % 3 == 2:
                    run.optimizer.step()
                    run.module.lazy_reset_grad()
    assert profile.totals()["replay"].calls == 8
    torch.testing.assert_close(*losses.values())
    torch.testing.assert_close(plain.state.state_dict(), replayed.state.state_dict())
