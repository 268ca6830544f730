import dataclasses
import json
import random
from pathlib import Path

import pytest

from tools import platforms
from tools.errors import UserError
from tools.fetch import cuda_versions, lockfile
from tools.fetch.lockfile import Group, Lock, Package
from tools.platforms import PLATFORMS
from tools.update_locks import main as lock_tool

SAMPLE = Path(__file__).parent / "data/lock_format_2.json"
FORMAT_1 = SAMPLE.with_name("lock_format_1.json")
OTHER = dataclasses.replace(platforms.HOST, name="another")


def contents(path):
    lock = lockfile.read(path)
    return lock.conda, lock.wheels


@pytest.mark.parametrize("sample", [FORMAT_1, SAMPLE], ids=["1", "2"])
def test_each_format_opens_whole_and_converts_to_the_newest(tmp_path, sample):
    lock = lockfile.read(sample)
    assert lock.platform.name == "linux-x86_64"
    assert lock.wheels["torch"].requires == ["torch==2.14.1", "numpy"]
    assert [p.name for p in lock.wheel_packages("torch")] == ["torch", "typing-extensions"]
    assert lock.conda_packages("python")[0].file.startswith("linux-64/python-3.11.")
    (tmp_path / "copy.json").write_text(sample.read_text())
    assert lock_tool.main(["--convert", str(tmp_path / "copy.json")]) == 0
    assert (tmp_path / "copy.json").read_text() == SAMPLE.read_text()


def test_each_platform_has_its_own_packages_and_writing_one_keeps_the_others(tmp_path):
    data, path = json.loads(SAMPLE.read_text()), tmp_path / "lock.json"
    data["platforms"]["another"] = {"wheels": {"torch": {"requires": ["torch"], "packages": []}}}
    path.write_text(json.dumps(data))
    assert contents(path) == contents(SAMPLE)
    other = lockfile.read(path, OTHER)
    assert (other.conda, other.wheels) == ({}, {"torch": Group(["torch"])})

    other.wheels["torch"].requires.append("numpy")
    lockfile.write(other)
    data["platforms"]["another"]["wheels"]["torch"]["requires"].append("numpy")
    assert json.loads(path.read_text()) == data


@pytest.mark.parametrize("sample", [FORMAT_1, SAMPLE], ids=["1", "2"])
def test_a_lock_serves_no_platform_that_it_lacks(sample):
    with pytest.raises(UserError, match=r'has no "another" under .* lists linux-x86_64\. To add'):
        lockfile.read(sample, OTHER)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True).encode(),
        lambda text: text.replace("typing-extensions", " Typing_Extensions").encode(),
        lambda text: text.replace("linux-x86_64", "Linux-X86_64 ").encode(),
    ],
)
def test_a_lock_as_people_save_it(tmp_path, save):
    (tmp_path / "lock.json").write_bytes(save(SAMPLE.read_text()))
    assert contents(tmp_path / "lock.json") == contents(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2', '"format": 3', "format 3.*Upgrade"),
        ('"format": 2', '"format": 1', "unknown section 'platforms'"),
        ('"platforms"', '"wheels"', "'wheels' at the top, where format 2 has only"),
        ('"platforms": {', '"platforms": {"LINUX-x86_64": {},', "linux-x86_64 twice"),
        ('"wheels"', '"wheel"', "unknown section 'wheel'"),
        ('"name": "torch"', '"name": "torch --index-url=x"', "has name"),
        ('"linux-64/', '"../', "has file"),
        ("{", "[" * 100_000, "cannot read"),
        ("{", " " * (5 << 20), "larger than 4 MiB"),
    ],
    ids=range(9),
)
def test_a_bad_lock_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "lock.json").write_text(SAMPLE.read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=message):
        lockfile.read(tmp_path / "lock.json")


@pytest.mark.parametrize("sample", [FORMAT_1, SAMPLE], ids=["1", "2"])
def test_any_damage_is_read_or_explained(tmp_path, sample):
    rng, text, messages = random.Random(0), sample.read_text(), []
    for _ in range(500):
        start = rng.randrange(len(text))
        filler = rng.choice(["", "1", "[]", "{}", '"', "null"])
        (tmp_path / "lock.json").write_text(
            text[:start] + filler + text[start + rng.randrange(30) :]
        )
        try:
            lockfile.read(tmp_path / "lock.json")
        except UserError as error:
            messages.append(str(error))
    assert len(messages) > 300
    assert all("lock.json" in message for message in messages)


@pytest.mark.parametrize("path", sorted(Path("locks").glob("*.json")), ids=str)
def test_the_projects_locks_are_sound_and_have_no_address(path):
    for name in lockfile.read_all(path):
        cuda_versions.check(lockfile.read(path, PLATFORMS[name]))
    assert "://" not in path.read_text()


@pytest.mark.parametrize(
    "pins",
    [
        ("nvidia-nccl-cu13 2.30.7", "nvidia-cublas-cu12 12.8.4"),
        ("nvidia-cuda-runtime 13.0.96", "nvidia-cudnn-cu12 9.1"),
        ("nvidia-cuda-nvcc 13.0.88", "nvidia-nvvm 13.1.80"),
    ],
)
def test_mixed_cuda_versions_are_refused_by_name(pins):
    packages = [Package(*pin.split(), "0" * 64) for pin in pins]
    with pytest.raises(UserError, match=" and ".join(pins)):
        cuda_versions.check(Lock(Path("mine.json"), {}, {"torch": Group([], packages)}))
