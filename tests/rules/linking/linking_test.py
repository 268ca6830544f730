import pytest
import torch

from tests.elf import mapped_files
from tests.rules.linking import first, second


@pytest.mark.parametrize("library", ["deep", "plain"])
def test_operators_that_nothing_refers_to_exist(library):
    assert getattr(torch.ops, library).answer() == 42


def test_two_extensions_share_one_library():
    assert first is not second
    names = [path.name for path in mapped_files()]
    assert names.count("libfatwood.tests.rules.linking.operators.so") == 1


def test_a_process_group_passes_into_cpp(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed = torch.distributed
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        assert first.describe(distributed.group.WORLD) == "gloo 1"
    finally:
        distributed.destroy_process_group()
