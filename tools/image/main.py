"""Builds an OCI image of a wheel, or publishes it unless the registry has it."""

import argparse
import functools
import hashlib
import json
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.errors import UserError
from tools.fetch import store
from tools.image import layers, layout
from tools.package import sizes


class Image:
    def __init__(self, spec: layout.Json) -> None:
        self._spec = spec
        folders = [Path(folder) for folder in spec["site_packages"]]
        self.inputs = layers.Inputs(
            Path(spec["python"]), spec["python_version"], folders, Path(spec["wheel"])
        )

    @functools.cached_property
    def _base(self) -> layout.Base:
        return layout.Base(self._spec["label"], Path(self._spec["base"]), self._spec["platform"])

    @functools.cached_property
    def _fingerprints(self) -> dict[str, str]:
        return {name: layers.fingerprint(name, self.inputs) for name in layers.LAYERS}

    @property
    def tag(self) -> str:
        """A digest of all the inputs, known without compressing any."""
        facts = [
            self._base.manifest,
            self._fingerprints,
            self._spec["entrypoint"],
            self._spec["env"],
        ]
        text = json.dumps(facts, sort_keys=True) + Path(layout.__file__).read_text()
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def write_layer(self, name: str, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "layer.json").write_text(
            json.dumps(layers.write(name, self.inputs, folder / "layer.tar.gz"))
        )

    def assemble(self, folders: Sequence[Path], output: Path) -> int:
        """Returns the size of all the layers."""
        own = [json.loads((folder / "layer.json").read_text()) for folder in folders]
        parts = {f"the {layer['name']} layer": layer["size"] for layer in own}
        parts["the base"] = sum(layer["size"] for layer in self._base.manifest.get("layers") or [])
        sizes.check(
            self._spec["label"], "the image", sum(parts.values()), self._spec["max_size_mb"], parts
        )
        for folder, layer in zip(folders, own, strict=True):
            store.link_file(
                (folder / "layer.tar.gz").resolve(), layout.blob_path(output, layer["digest"])
            )
        layout.write(output, self._base, own, self._spec, self.tag)
        return sum(parts.values())

    def publish(self, repository: str, client: list[str]) -> None:
        reference = f"{repository}:{self.tag}"
        lookup = subprocess.run(
            [*client, "manifest", "--", reference], capture_output=True, text=True, check=False
        )
        if lookup.returncode == 0:
            store.progress("the registry has this image already")
        elif not any(
            code in lookup.stderr
            for code in ("MANIFEST_UNKNOWN", "NAME_UNKNOWN", "NOT_FOUND", "404 Not Found")
        ):
            raise UserError(
                f"cannot look up {reference}. Check the name and your "
                f"login.\n{lookup.stderr.strip()}"
            )
        else:
            store.progress("building and pushing the image")
            self._push(reference, client)
        print(reference)

    def _push(self, reference: str, client: list[str]) -> None:
        def stored(name: str) -> Path:
            entry = store.entry(f"layer-{name}", self._fingerprints[name])
            return store.ensure(entry, functools.partial(self.write_layer, name))

        with ThreadPoolExecutor() as pool:
            folders = list(pool.map(stored, self._fingerprints))
        with tempfile.TemporaryDirectory(dir=store.cache_folder()) as folder:
            self.assemble(folders, Path(folder))
            if subprocess.call(
                [*client, "push", "--", folder, reference], stdout=subprocess.DEVNULL
            ):
                raise UserError(f"cannot push {reference}. Check that your login may write there.")


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="image", description=__doc__)
    parser.add_argument("spec", type=Path)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("tag").add_argument("output", type=Path)
    layer = commands.add_parser("layer")
    layer.add_argument("name")
    layer.add_argument("output", type=Path)
    assemble = commands.add_parser("assemble")
    assemble.add_argument("output", type=Path)
    assemble.add_argument("sizes")
    assemble.add_argument("layers", type=Path, nargs="+")
    push = commands.add_parser(
        "push", description="Pushes the image, unless the registry has its tag."
    )
    push.add_argument("repository", help="such as registry.example.com/team/name")
    push.add_argument("--insecure", action="store_true", help="allow a registry without TLS")
    options = parser.parse_args(argv)

    spec = json.loads(options.spec.read_text())
    image = Image(spec)
    if options.command == "tag":
        options.output.write_text(image.tag + "\n")
    elif options.command == "layer":
        image.write_layer(options.name, options.output)
    elif options.command == "assemble":
        size = image.assemble(options.layers, options.output)
        sizes.record(
            options.sizes, spec["variant"], spec["max_size_mb"], {options.output.name: size}
        )
    else:
        image.publish(
            options.repository, [spec["client"], *(["--insecure"] if options.insecure else [])]
        )
    return 0
