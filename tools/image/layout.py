"""Reads a base image in the OCI layout, and writes one with more layers."""

import hashlib
import json
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.errors import UserError
from tools.image.layers import PREFIX

Json = dict[str, Any]

_TYPE = "application/vnd.oci.image"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MAX_NESTING = 4


class Base:
    """An OCI layout, as a folder or a tar file. Of several platforms it takes one."""

    def __init__(self, label: str, path: Path, platform: dict[str, str]) -> None:
        self._path = path.parent if path.name == "index.json" else path
        try:
            self.manifest: Json = json.loads(self._read("index.json"))
            for _ in range(_MAX_NESTING):
                if "manifests" in self.manifest:
                    chosen = next(m for m in self.manifest["manifests"] if _is_for(m, platform))
                    self.manifest = json.loads(self.blob(chosen))
            self.config: Json = json.loads(self.blob(self.manifest["config"]))
            if not _is_for({"platform": self.config}, platform):
                raise StopIteration
        except (OSError, ValueError, KeyError, StopIteration, tarfile.TarError) as error:
            raise UserError(
                f"{label}: {path} is no OCI layout with an image for {platform['os']}/"
                f"{platform['architecture']}. Make one with `crane pull --format=oci` or "
                "`skopeo copy ... oci:FOLDER`."
            ) from error

    def _read(self, name: str) -> bytes:
        if self._path.is_dir():
            return (self._path / name).read_bytes()
        with tarfile.open(self._path) as archive:
            member = next(each for each in archive if each.name.removeprefix("./") == name)
            data = archive.extractfile(member)
            return data.read() if data else b""

    def blob(self, descriptor: Json) -> bytes:
        digest = descriptor["digest"]
        data = (
            self._read("blobs/" + digest.replace(":", "/"))
            if re.fullmatch(r"sha256:\w+", digest)
            else b""
        )
        if digest != _digest(data):
            raise UserError(f"the blob {digest} of {self._path} is damaged. Pull the image again.")
        return data


def _is_for(descriptor: Json, platform: dict[str, str]) -> bool:
    stated = descriptor.get("platform", {})
    return all(stated.get(key, value) == value for key, value in platform.items())


def _digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blob_path(folder: Path, digest: str) -> Path:
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    return folder / "blobs" / digest.replace(":", "/")


def _config(base: Json, layers: Sequence[Json], entrypoint: list[str], env: dict[str, str]) -> Json:
    settings = dict(base.get("config") or {})
    variables = dict(each.partition("=")[::2] for each in settings.get("Env") or [])
    variables["PATH"] = f"/{PREFIX}/bin:{variables.get('PATH', _PATH)}"
    settings |= {
        "Env": [f"{name}={value}" for name, value in (variables | env).items()],
        "Entrypoint": entrypoint,
    }
    settings.pop("Cmd", None)
    diff_ids = [
        *(base.get("rootfs", {}).get("diff_ids") or []),
        *(layer["diff_id"] for layer in layers),
    ]
    result = base | {"config": settings, "rootfs": {"type": "layers", "diff_ids": diff_ids}}
    if base.get("history") or len(diff_ids) == len(layers):
        result["history"] = [
            *(base.get("history") or []),
            *({"created_by": f"fatwood: {layer['name']}"} for layer in layers),
        ]
    return result


def write(folder: Path, base: Base, layers: Sequence[Json], settings: Json, tag: str) -> None:
    """Writes all but the blobs of `layers`."""

    def add(kind: str, data: bytes) -> Json:
        blob_path(folder, _digest(data)).write_bytes(data)
        return {"mediaType": kind, "digest": _digest(data), "size": len(data)}

    def add_json(kind: str, value: Json) -> Json:
        return add(f"{_TYPE}.{kind}.v1+json", json.dumps(value, sort_keys=True).encode())

    docker_layer, oci_layer = (
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
        f"{_TYPE}.layer.v1.tar+gzip",
    )
    descriptors = [
        add(each["mediaType"].replace(docker_layer, oci_layer), base.blob(each))
        for each in base.manifest.get("layers") or []
    ]
    descriptors += [
        {"mediaType": oci_layer, "digest": each["digest"], "size": each["size"]} for each in layers
    ]
    config = add_json(
        "config", _config(base.config, layers, settings["entrypoint"], settings["env"])
    )
    manifest = add_json(
        "manifest",
        {
            "schemaVersion": 2,
            "mediaType": f"{_TYPE}.manifest.v1+json",
            "config": config,
            "layers": descriptors,
        },
    )
    manifest["annotations"] = {"org.opencontainers.image.ref.name": tag}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
