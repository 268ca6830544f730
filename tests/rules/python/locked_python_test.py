"""The locked Python finds all that an installed one would."""

import datetime
import importlib.metadata
import os
import ssl
import subprocess
import sys
import sysconfig
import venv
import zoneinfo
from pathlib import Path

import pytest

PROMPT = "tests/rules/python/_prompt.interpreter"
ROOT_NAME = (("commonName", "ISRG Root X1"),)


@pytest.fixture(autouse=True)
def no_roots_from_the_environment(monkeypatch):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)


def test_https_trusts_the_public_roots_and_tells_no_child_process():
    roots = ssl.create_default_context().get_ca_certs()
    assert any(ROOT_NAME in root["subject"] for root in roots)
    bundle = Path(ssl.get_default_verify_paths().cafile).read_text()
    assert len(roots) == bundle.count("BEGIN CERTIFICATE")
    assert "SSL_CERT_FILE" not in os.environ


def test_the_users_own_roots_take_their_place(tmp_path, monkeypatch):
    first = ssl.create_default_context().get_ca_certs(binary_form=True)[0]
    (tmp_path / "own.pem").write_text(ssl.DER_cert_to_PEM_cert(first))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "own.pem"))
    assert ssl.create_default_context().get_ca_certs(binary_form=True) == [first]
    assert ssl.get_default_verify_paths().cafile == str(tmp_path / "own.pem")


def test_time_zones_are_the_locks():
    berlin = zoneinfo.ZoneInfo("Europe/Berlin")
    offsets = [berlin.utcoffset(datetime.datetime(2020, month, 1)) for month in (1, 7)]
    assert offsets == [datetime.timedelta(hours=1), datetime.timedelta(hours=2)]
    assert all(Path(folder).is_relative_to(sys.base_prefix) for folder in zoneinfo.TZPATH)


def test_both_work_in_a_virtual_environment_and_without_site(tmp_path):
    venv.create(tmp_path, symlinks=True)
    code = (
        "import ssl, zoneinfo; zoneinfo.ZoneInfo('Asia/Tokyo');"
        "assert ssl.create_default_context().get_ca_certs()"
    )
    for command in ([tmp_path / "bin/python"], [sys.executable, "-I", "-S"]):
        subprocess.check_call([*command, "-B", "-c", code], env={})


def test_pythons_headers_are_where_sysconfig_says():
    for folder in (sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY")):
        assert f'"{sys.version.split()[0]}"' in Path(folder, "patchlevel.h").read_text()


def test_every_header_of_the_wheels_is_where_pip_would_put_it():
    site = str(importlib.metadata.distribution("torch").locate_file(""))
    headers = [
        line.partition(",")[0]
        for record in Path(site).glob("*.dist-info/RECORD")
        for line in record.read_text().splitlines()
        if line.startswith(("torch/include/", "nvidia/")) and "/include/" in line
    ]
    assert "torch/include/pybind11/pybind11.h" in headers
    assert [name for name in headers if not os.path.isfile(f"{site}/{name}")] == []


def test_the_prompt_knows_the_terminal():
    code = "import curses; curses.setupterm('xterm-256color'); print(curses.tigetnum('colors'))"
    assert subprocess.check_output([PROMPT, "-c", code], text=True) == "256\n"
