"""What the user is told when a download fails, against mirrors on this machine."""

import functools
import hashlib
import http.server
import io
import os
import socket
import sys
import tarfile
import threading
import zipfile

import pytest

from tools.errors import UserError
from tools.fetch import conda, pip
from tools.fetch.lockfile import Package


@pytest.fixture
def mirror(tmp_path):
    """Serves a wheel and a conda package, and gives its address and their checksums."""
    root = tmp_path / "mirror"
    wheel, package = root / "demo/demo-1.0-py3-none-any.whl", root / "noarch/demo-1.0-0.tar.bz2"
    for path in (wheel, package):
        path.parent.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(
            "demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
        )
        archive.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    with tarfile.open(package, "w:bz2") as archive:
        archive.addfile(tarfile.TarInfo("bin/demo"), io.BytesIO())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        digests = (hashlib.sha256(path.read_bytes()).hexdigest() for path in (wheel, package))
        yield f"http://127.0.0.1:{server.server_port}", dict(zip(CLIENTS, digests, strict=True))
        server.shutdown()


@pytest.fixture
def dead_address():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unanswered.getsockname()[1]}"


def with_pip(address, version, sha256, folder):
    env = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": address, "PIP_RETRIES": "1"}
    pip.download(Package("demo", version, sha256), folder, [], env=env)


def with_conda(address, version, sha256, folder):
    os.environ["FATWOOD_CONDA_CHANNEL"] = address
    conda.merge([Package("demo", version, sha256, f"noarch/demo-{version}-0.tar.bz2")], folder)


CLIENTS = [with_pip, with_conda]


@pytest.fixture(autouse=True)
def own_store_and_installed_clients(tmp_path, monkeypatch):
    import rattler.package_streaming

    monkeypatch.setenv("FATWOOD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FATWOOD_CONDA_CHANNEL", "")
    monkeypatch.setattr(conda, "rattler", lambda: rattler)
    monkeypatch.setattr(pip, "_command", lambda: [sys.executable, "-m", "pip"])


@pytest.mark.parametrize("download", CLIENTS)
def test_each_failure_gets_one_line_and_the_next_try_works(
    download, mirror, dead_address, tmp_path
):
    address, digests = mirror
    sha256, folder = digests[download], tmp_path / "out"
    for arguments, message in [
        ((address, "1.0", "0" * 64), f"wrong checksum for demo.*the download has {sha256}"),
        ((address, "2.0", sha256), r"has no \S*demo\W+2\.0"),
        ((dead_address, "1.0", sha256), "cannot reach .* Check the network"),
    ]:
        with pytest.raises(UserError, match=message) as raised:
            download(*arguments, folder)
        assert "\n" not in str(raised.value)
    download(address, "1.0", sha256, folder)
    assert len([path for path in folder.rglob("demo*") if path.is_file()]) == 1
