"""Images, with Debian's registry on loopback. A tiny torch stands in for the gigabytes."""

import io
import json
import os
import re
import subprocess
import tarfile

import pytest

from tests.e2e.installs import tiny_cpu_torch
from tests.e2e.servers import free_address, serving
from tests.e2e.workspace import Workspace
from tools.fetch import apt, apt_sources, store

CRANE = os.path.abspath(f"{os.environ['CRANE']}/bin/crane")
SITE = "opt/python/lib/python3.11/site-packages"
BUILD = """
load("@fatwood//:torch_libs.bzl", "torch_image", "torch_wheel")
load("@rules_python//python:py_library.bzl", "py_library")
py_library(name = "demo", srcs = ["demo.py"])
torch_wheel(name = "wheel", distribution = "demo", version = "1", packages = ["demo"],
            deps = ["demo"])
torch_image(name = "image", wheel = "wheel", base = "base", env = {"A": "b c"})
torch_image(name = "too_large", wheel = "wheel", base = "base", max_size_mb = 1)
torch_image(name = "no_base", wheel = "wheel", base = "demo.py")
"""


def crane(*arguments):
    return subprocess.check_output([CRANE, *arguments])


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    if not apt_sources.mirrors():
        pytest.skip("the registry comes from Debian")
    root = store.ensure(
        store.entry("docker-registry"), lambda to: apt.unpack(["docker-registry"], to)
    )
    folder, address = tmp_path_factory.mktemp("registry"), free_address()
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}}
    (folder / "config.yml").write_text(json.dumps(settings | {"http": {"addr": address}}))
    with serving([root / "usr/bin/docker-registry", "serve", folder / "config.yml"], address):
        with tarfile.open(folder / "layer.tar", "w") as layer:
            layer.addfile(tarfile.TarInfo("from_the_base"))
        crane("append", "--oci-empty-base", "-f", folder / "layer.tar", "-t", f"{address}/base:raw")
        crane(
            "mutate", "--set-platform=linux/amd64", "-t", f"{address}/base:1", f"{address}/base:raw"
        )
        yield address


def new_workspace(folder, registry):
    files = {"BUILD": BUILD, "demo.py": "ONE = 1", "cpu.txt": tiny_cpu_torch(folder)}
    workspace = Workspace.downstream(folder, files, env={"PIP_FIND_LINKS": str(folder)})
    workspace.use_torch('lock(name = "tiny", file = "//:cpu.txt", python_version = "3.11")')
    crane("pull", "--format=oci", f"{registry}/base:1", workspace.root / "base")
    return workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, registry):
    with new_workspace(tmp_path_factory.mktemp("image"), registry) as workspace:
        yield workspace


def built(workspace):
    workspace.run("build", "--disk_cache=", "//:image")
    index = json.loads((workspace.root / "bazel-bin/image.oci/index.json").read_text())
    return (workspace.root / "bazel-bin/image.tag").read_text().strip(), index["manifests"][0][
        "digest"
    ]


def test_publishing_pushes_once_what_any_folder_builds(workspace, registry, tmp_path):
    push = ["run", "//:image.push", "--", f"{registry}/team/demo"]
    assert "building and pushing" in workspace.run(*push)
    assert "has this image already" in workspace.run(*push)
    assert not (workspace.root / "bazel-bin/image.layers").exists()

    with new_workspace(tmp_path, registry) as other:
        tag, digest = built(other)
    reference = f"{registry}/team/demo:{tag}"
    assert crane("digest", reference).decode().strip() == digest
    crane("validate", "--remote", reference)
    assert "A=b c" in json.loads(crane("config", reference))["config"]["Env"]

    layers = []
    for layer in json.loads(crane("manifest", reference))["layers"]:
        with tarfile.open(
            fileobj=io.BytesIO(crane("blob", f"{registry}/team/demo@{layer['digest']}"))
        ) as tar:
            layers.append([member.name for member in tar if member.isfile()])
    assert layers[0] == ["from_the_base"]
    assert "opt/python/bin/python3" in layers[1]
    assert f"{SITE}/demo.py" in layers[-1]
    (with_torch,) = [names for names in layers if f"{SITE}/torch/version.py" in names]
    assert all(name.startswith(f"{SITE}/torch") for name in with_torch)


def test_the_tag_follows_each_input(workspace):
    tags = [built(workspace)[0]]
    for name, old, new in [
        ("demo.py", "1", "2"),
        ("BUILD", "b c", "d"),
        ("MODULE.bazel", "3.11", "3.10"),
    ]:
        workspace.replace(name, old, new)
        tags.append(built(workspace)[0])
    assert len(set(tags)) == 4


def test_errors(workspace):
    assert re.search(
        r"MB  the python layer", workspace.run("build", "//:too_large", succeeds=False)
    )
    assert "is no OCI layout" in workspace.run("build", "//:no_base", succeeds=False)
    output = workspace.run("run", "//:image.push", "--", f"{free_address()}/demo", succeeds=False)
    assert "cannot look up" in output
