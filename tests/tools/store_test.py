import errno
import multiprocessing
import os
import signal
import time
import zipfile

import pytest

from tools.errors import UserError
from tools.fetch import store, wheels

fork = multiprocessing.get_context("fork")


def test_a_killed_fill_leaves_nothing_in_the_way(tmp_path):
    def die_halfway(folder):
        (folder / "half").touch()
        os.kill(os.getpid(), signal.SIGKILL)

    process = fork.Process(target=store.ensure, args=(tmp_path / "entry", die_halfway))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert not (tmp_path / "entry").exists()
    entry = store.ensure(tmp_path / "entry", lambda folder: (folder / "whole").touch())
    assert os.listdir(entry) == ["whole"]


def test_of_several_at_once_one_fills_and_all_see_it_whole(tmp_path):
    def fill(folder):
        (tmp_path / f"filled-by-{os.getpid()}").touch()
        time.sleep(0.3)
        (folder / "last").touch()

    def use():
        assert (store.ensure(tmp_path / "entry", fill) / "last").exists()

    processes = [fork.Process(target=use) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert len(list(tmp_path.glob("filled-by-*"))) == 1


def test_an_unusable_cache_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="FATWOOD_CACHE"):
        store.ensure(tmp_path / "file/store/entry", print)


def unpack(tmp_path, names):
    with zipfile.ZipFile(tmp_path / "x.whl", "w") as archive:
        for name in names:
            archive.writestr(name, name)
    wheels.unpack(tmp_path / "x.whl", tmp_path / "out")
    files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    return {path.read_text(): str(path.relative_to(tmp_path / "out")) for path in files}


def test_where_a_wheels_files_go(tmp_path):
    places = {
        "x/BUILD.bazel": "site-packages/x/BUILD.bazel",
        "x/a b (1)\\2:é.txt": "site-packages/x/a b (1)\\2:é.txt",
        "x-1.data/purelib/y.py": "site-packages/y.py",
        "torch/include/ATen/ATen.h": "include/torch/ATen/ATen.h",
        "nvidia/nccl/include/nccl.h": "include/cuda/nccl.h",
    }
    assert unpack(tmp_path, places) == places


def test_a_wheel_cannot_write_outside_its_folder(tmp_path):
    with pytest.raises(UserError, match="outside its own folder"):
        unpack(tmp_path, ["x/../../../y"])


@pytest.mark.parametrize(("prefer", "possible"), [(True, True), (True, False), (False, True)])
def test_a_repository_has_hard_links_only_where_wanted_and_possible(
    tmp_path, monkeypatch, prefer, possible
):
    def refuse(*_, **__):
        raise OSError(errno.EXDEV, "another mount")

    source, repository = tmp_path / "entry/tree/include/a.h", tmp_path / "repository"
    source.parent.mkdir(parents=True)
    source.touch()
    repository.mkdir()
    monkeypatch.setattr(type(tmp_path), "is_relative_to", lambda *_: False)  # Not under /tmp.
    if not possible:
        monkeypatch.setattr(os, "link", refuse)
    store.expose(tmp_path / "entry", repository, prefer)
    assert (os.listdir(repository), os.listdir(tmp_path / "entry")) == (["include"], ["tree"])
    assert (repository / "include/a.h").samefile(source)
    assert (repository / "include").is_symlink() != (prefer and possible)
