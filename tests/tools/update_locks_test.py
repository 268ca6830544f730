"""The lock tool with several platforms. Stand-ins answer for the registries."""

import json
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tools.errors import UserError
from tools.fetch import compilers, interpreter, lockfile
from tools.fetch.lockfile import Package
from tools.platforms import PLATFORMS
from tools.update_locks import main, solve

X86, ARM, WINDOWS = PLATFORMS.values()


@pytest.fixture
def version(monkeypatch):
    """That of every package which the registries offer."""
    offered = SimpleNamespace(now="1")

    def conda_packages(requires, platform):
        return [
            Package(r, offered.now, "0" * 64, f"{platform.conda_folder}/{r}.conda")
            for r in requires
        ]

    def wheels(requires, _python, _pinned, platform):
        return [Package(r, f"{offered.now}+{platform.bazel_cpu}", "0" * 64) for r in requires]

    monkeypatch.setattr(solve, "conda_packages", conda_packages)
    monkeypatch.setattr(solve, "wheels", wheels)
    monkeypatch.setattr(interpreter, "on_host", lambda _: None)
    return offered


@pytest.fixture
def path(version, tmp_path):
    names = {"python": "python", "gcc": "gxx_linux-64", "gcc.windows-x86_64": "gxx_win-64"}
    conda = {group: {"requires": [name]} for group, name in names.items()}
    own = {"conda": conda, "wheels": {"torch": {"requires": ["torch"]}}}
    path = tmp_path / "my lock.json"
    path.write_text(json.dumps({"format": 2, "platforms": {X86.name: own, "later-vax": {}}}))
    main.main([str(path)])
    return path


def versions(path, platform):
    lock = lockfile.read(path, platform)
    return {p.name: p.version for g in (lock.conda | lock.wheels).values() for p in g.packages}


def test_the_command_in_the_message_adds_a_platform_and_changes_no_pin(path, version):
    before, version.now = versions(path, X86), "2"
    with pytest.raises(UserError, match="To add it, run") as refusal:
        lockfile.read(path, ARM)
    _, script, program, *arguments = shlex.split(str(refusal.value).split("`")[1])
    assert Path(script).is_file()
    sys.modules[f"tools.{program}.main"].main(arguments)
    assert versions(path, X86) == before
    assert versions(path, ARM) == {"python": "2", "gxx_linux-aarch64": "2", "torch": "2+aarch64"}


def test_an_update_solves_every_platform_and_keeps_one_that_it_does_not_know(path, version):
    main.main([f"--add_platform={ARM.name}", str(path)])
    version.now = "3"
    main.main([str(path)])
    assert [versions(path, row)["torch"] for row in (X86, ARM)] == ["3+k8", "3+aarch64"]
    assert "later-vax" in lockfile.read_all(path)


def test_a_pair_with_no_compiler_names_those_that_have_one(path):
    offered = "builds for Linux on x86-64, Windows on x86-64"
    with pytest.raises(UserError, match=f"no gcc for Linux on Arm that runs on .*{offered}"):
        compilers.packages_for(lockfile.read(path), "gcc", ARM)
    assert compilers.packages_for(lockfile.read(path), "gcc", WINDOWS)[0].name == "gxx_win-64"
