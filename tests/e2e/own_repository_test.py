"""//:_C from nothing in all nine variants. It takes minutes, so it runs only by name."""

import collections
import itertools

import pytest

from tests.e2e.workspace import CHECKOUT, Workspace, compiled, copy_checkout, hide_host_tools

VARIANTS = [
    [*device, f"--config={training}"]
    for device, training in itertools.product(
        ([], ["--config=cuda"], ["--config=nccl"]), ("inference", "training_apis", "training")
    )
]


def copy_of_checkout(folder):
    copy_checkout(folder / "source")
    return Workspace(folder)


def build_every_variant(workspace, *options):
    spawns = []
    for configs in VARIANTS:
        spawns += workspace.spawns("build", *configs, *options, "//:_C")
        workspace.run("run", *configs, *options, "//:python", "--", "-c", "import fatwood._C")
    return spawns + workspace.spawns("test", *options, "//tests/runtime:variant_test")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    cache = f"--disk_cache={folder}/cache"
    with copy_of_checkout(folder) as workspace:
        return cache, build_every_variant(workspace, cache, *hide_host_tools())


def test_each_source_is_compiled_once(first):
    counts = collections.Counter(compiled(first[1]))
    sources = [p for top in ("csrc", "cuda") for p in (CHECKOUT / top).rglob("*.c[pu]*")]
    assert {str(path.relative_to(CHECKOUT)) for path in sources} <= set(counts)
    assert {name: count for name, count in counts.items() if count > 1} == {}


def test_a_second_checkout_takes_everything_from_the_cache(first, tmp_path):
    with copy_of_checkout(tmp_path) as workspace:
        spawns = build_every_variant(workspace, first[0])
    assert compiled(spawns) == compiled(first[1])
    assert [spawn["listedOutputs"] for spawn in spawns if not spawn["cacheHit"]] == []


@pytest.mark.parametrize("config", ["workspace", "debug", "asan"])
def test_the_quickstart_runs(config, tmp_path):
    with copy_of_checkout(tmp_path) as workspace:
        assert "training: full" in workspace.run("run", f"--config={config}", "//:quickstart")
