"""Locked Debian packages, through the real apt and from mirrors on this machine."""

import functools
import hashlib
import http.server
import platform
import shutil
import subprocess
import sys
import threading

import pytest

from tools.errors import UserError
from tools.fetch import apt, apt_sources, debian_lock, pip
from tools.fetch.debian_lock import Lock, Package
from tools.lock_debian import main as lock_debian

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")


class Mirror:
    """Has one version of one package, and an index without a signature."""

    def __init__(self, root, address):
        self.root, self.address = root, address

    def publish(self, version, name="demo", text=""):
        shutil.rmtree(self.root, ignore_errors=True)
        control = (
            f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
            "Maintainer: Nobody <nobody@localhost>\nDescription: A sample\n"
        )
        self._write("tree/DEBIAN/control", control)
        self._write("tree/contents", text or version)
        file = f"pool/{name}_{version}_all.deb"
        self._write(file, "")
        subprocess.check_output(["dpkg-deb", "-Zgzip", "--build", "tree", file], cwd=self.root)
        size, sha256 = self._describe(file)
        folder = "main/binary-all/Packages"
        index = f"{control}Filename: {file}\nSize: {size}\nSHA256: {sha256}\n"
        self._write(f"dists/next/{folder}", index)
        self._write(
            "dists/next/Release",
            "Codename: next\nDate: Sat, 01 Jan 2000 00:00:00 UTC\nComponents: main\n"
            "SHA256:\n {1} {0} {2}\n".format(*self._describe(f"dists/next/{folder}"), folder),
        )
        return Package(name, version, sha256, file)

    def _write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def _describe(self, name):
        contents = (self.root / name).read_bytes()
        return len(contents), hashlib.sha256(contents).hexdigest()


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    """Gives apt a Debian 12 with no sources, and returns the file for them."""
    path = tmp_path / "sources.list"
    path.touch()
    (tmp_path / "empty").mkdir()
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc {{ SourceList "{path}"; SourceParts "-"; Parts "{tmp_path}/empty"; }};\n'
        'Acquire::Retries "0"; Acquire::http::Proxy "DIRECT";\n'
        'APT::Architecture "all"; APT::Architectures { "all"; };\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.delenv("FATWOOD_DEBIAN_MIRROR", raising=False)
    release = {"ID": "debian", "VERSION_CODENAME": "bookworm"}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    apt_sources.mirrors.cache_clear()
    return path


@pytest.fixture
def mirror(tmp_path, sources, monkeypatch):
    """Is apt's only source, and has the locked version."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mirror = Mirror(tmp_path / "www/ours", f"http://127.0.0.1:{server.server_port}/ours")
        sources.write_text(f"deb {mirror.address} bookworm main\n")
        monkeypatch.setattr(debian_lock, "PATH", tmp_path / "debian.lock")
        debian_lock.write(Lock("2001-02-03", "next", {"demo": mirror.publish("1.0+ds-2")}))
        yield mirror
        server.shutdown()


@pytest.fixture
def trusted(monkeypatch):
    monkeypatch.setattr(apt, "_TRUST", "trusted=yes")


def unpack(folder):
    notice = apt.unpack(["demo"], folder)
    return (folder / "contents").read_text(), notice


def test_the_locked_file_needs_no_index(mirror, tmp_path):
    shutil.rmtree(mirror.root / "dists")
    assert unpack(tmp_path) == ("1.0+ds-2", "")


def test_other_bytes_under_the_locked_name_are_refused(mirror, trusted, tmp_path):
    mirror.publish("1.0+ds-2", text="something else")
    with pytest.raises(UserError, match="wrong checksum for demo"):
        unpack(tmp_path)
    assert not (tmp_path / "contents").exists()


def test_a_replaced_package_is_named_until_it_is_locked(mirror, trusted, tmp_path):
    successor = mirror.publish("1.0+ds-10")
    contents, notice = unpack(tmp_path)
    assert contents == "1.0+ds-10"
    assert "demo 1.0+ds-10 in place of 1.0+ds-2" in notice
    assert "FATWOOD_DEBIAN_MIRROR to a snapshot of Debian from 2001-02-03" in notice
    lock_debian.main([])
    assert debian_lock.read().packages == {"demo": successor}
    assert unpack(tmp_path) == ("1.0+ds-10", "")


def test_a_snapshot_gives_the_locked_file_on_any_system(mirror, tmp_path, monkeypatch):
    shutil.copytree(mirror.root, mirror.root.with_name("snapshot"))
    mirror.publish("2.0-1")
    platform.freedesktop_os_release()["ID"] = "ubuntu"
    monkeypatch.setenv("FATWOOD_DEBIAN_MIRROR", mirror.address.replace("ours", "snapshot/"))
    assert unpack(tmp_path) == ("1.0+ds-2", "")


def test_only_debians_signature_vouches_for_a_stand_in(mirror, tmp_path):
    mirror.publish("2.0-1")
    with pytest.raises(UserError, match="could not read the index of Debian next"):
        unpack(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("demo", r"demo 0\.9-1, which is older than the locked"), ("other", "no longer has demo")],
)
def test_nothing_to_stand_in(mirror, trusted, tmp_path, name, message):
    mirror.publish("0.9-1", name)
    with pytest.raises(UserError, match=f"{message}.*FATWOOD_MODULES=registry"):
        unpack(tmp_path)


def test_debians_source_comes_before_those_of_others(sources):
    sources.write_text(
        "deb http://127.0.0.1/browser stable main\n"
        "deb http://127.0.0.1/containers/debian bookworm stable\n"
        "deb http://127.0.0.1/network/debian bookworm main\n"
        "deb http://127.0.0.1/security bookworm-security main\n"
        "deb http://127.0.0.1/ours bookworm main contrib\n"
        "deb http://127.0.0.1/ours/ bookworm-updates main\n"
    )
    paths = [address.removeprefix("http://127.0.0.1/") for address in apt_sources.mirrors()]
    assert paths == ["ours", "network/debian", "browser"]


def test_a_source_that_only_looks_like_debians_is_passed_over(mirror, sources, tmp_path):
    other = mirror.address.replace("ours", "vendor/debian")
    sources.write_text(f"deb {other} bookworm main\n{sources.read_text()}")
    assert apt_sources.mirrors()[0] == other
    assert unpack(tmp_path) == ("1.0+ds-2", "")


@pytest.mark.parametrize(
    ("prefix", "base_prefix", "advice"),
    [
        ("/usr", "/usr", r"Run `sudo apt-get install python3-pip`\.$"),
        ("/venv", "/usr", r"install python3\.\d+-venv`, and then `\S+ -m ensurepip`"),
        ("/opt/python", "/opt/python", r"Run `\S+ -m ensurepip`"),
    ],
)
def test_advice_for_ubuntu_without_pip(monkeypatch, prefix, base_prefix, advice):
    platform.freedesktop_os_release()["ID"] = "ubuntu"
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    monkeypatch.setattr(sys, "prefix", prefix)
    monkeypatch.setattr(sys, "base_prefix", base_prefix)
    with pytest.raises(UserError, match=advice):
        pip.run(["--version"], "its version")
