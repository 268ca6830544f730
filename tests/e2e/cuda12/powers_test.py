import re
from pathlib import Path

import powers
import torch

from tests.elf import Binary, cuobjdump, mapped_files


def test_the_kernel_is_there_for_each_architecture():
    # CUDA 13 cannot build for the first.
    assert re.findall(r"sm_\w+", cuobjdump("--list-elf", powers.__file__)) == ["sm_70", "sm_90"]
    assert re.findall(r"sm_\w+", cuobjdump("--list-ptx", powers.__file__)) == ["sm_90"]
    symbols = cuobjdump("--dump-elf-symbols", powers.__file__)
    assert len(re.findall(r"ENTRY +power_kernel", symbols)) == 2


def test_nvidias_libraries_are_the_locks():
    assert torch.version.cuda == "12.8"
    assert "libcudart.so.12" in Binary(powers.__file__).needed
    nvidia = Path(torch.__file__).resolve().parents[1] / "nvidia"
    loaded = [path for path in mapped_files() if re.match(r"lib(cu|nv|nccl)", path.name)]
    assert "libcudart.so.12" in {path.name for path in loaded}
    assert [path for path in loaded if not path.is_relative_to(nvidia)] == []
