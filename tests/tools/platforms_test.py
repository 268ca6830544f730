"""The table of platforms is right, and is the only code that names a processor."""

import platform
import re
import runpy
import subprocess
import sysconfig
from pathlib import Path

import pytest
from packaging import markers, tags

from tools import platforms
from tools.errors import UserError

# Runfiles are links, so this is the checkout itself.
CHECKOUT = Path(__file__).resolve().parents[2]

PROCESSOR = re.compile(
    r"(?<![a-z0-9])(?:x86|x64|amd64|i[36]86|k8|aarch64|arm64|armv\d|ppc64|s390x|riscv"
    r"|(?:linux|osx|win)-64)(?![0-9])(?!s\b)",
    re.IGNORECASE,
)
MAY_NAME_ONE = re.compile(
    r"rules/platforms\.bzl|config/fatwood\.bazelrc"
    r"|locks/.*\.(json|lock)|.*\.md|docs/.*"
    r"|tests/.*|benchmarks/arm/.*"  # What a test expects must not come from the table.
    # These choose instructions.
    r"|ops/isa\.h|csrc/profiler/clock\.h|csrc/kernels/vectors\.h"
    r"|csrc/kernels/(products/(gemm|bfloat16/pairs)|quantized/(arm_)?dots)\.cpp"
)


def test_no_other_code_names_a_processor():
    if not (CHECKOUT / ".git").exists():
        pytest.skip("only git can tell the project's files from the user's")
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=CHECKOUT, text=True).split("\0")
    found = {
        name: match[0]
        for name in names
        if (CHECKOUT / name).is_file()
        and (match := PROCESSOR.search((CHECKOUT / name).read_text("latin-1")))
    }
    assert "rules/platforms.bzl" in found
    assert {name: word for name, word in found.items() if not MAY_NAME_ONE.fullmatch(name)} == {}


def test_this_machines_row_agrees_with_its_python():
    row = platforms.HOST
    assert row.markers.items() <= markers.default_environment().items()
    assert {*row.wheel_tags, row.unchecked_wheel_tag} <= set(tags.platform_tags())
    version = sysconfig.get_python_version()
    assert row.extension_ending(version) == sysconfig.get_config_var("EXT_SUFFIX")
    assert row.endings["library"] == sysconfig.get_config_var("SHLIB_SUFFIX")
    assert row.endings["program"] == sysconfig.get_config_var("EXE")
    assert row.gcc_triple == sysconfig.get_config_var("HOST_GNU_TYPE")


def test_a_machine_without_a_row_is_told_what_is_supported(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "vax")
    with pytest.raises(UserError, match="builds on Linux on x86-64 or Linux on Arm, and this is"):
        runpy.run_path(platforms.__file__)


def test_an_arm_machine_is_a_host(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert runpy.run_path(platforms.__file__)["HOST"].conda_folder == "linux-aarch64"
