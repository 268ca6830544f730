"""Writes a static package index: main.py FOLDER, and then a channel and a wheel for each cell.

A channel, such as `torch2.16/cpu`, is an index of its own inside the folder.
"""

import email
import html
import os
import re
import shutil
import urllib.parse
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tools.fetch import store


def _link(target: Path, page: Path, fragment: str = "", attributes: str = "") -> str:
    address = urllib.parse.quote(os.path.relpath(target, page)) + fragment
    return f'<a href="{address}"{attributes}>{html.escape(target.name)}</a><br>\n'


def _wheel_link(wheel: Path, page: Path) -> str:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (n for n in archive.namelist() if re.fullmatch(r"[^/]+/METADATA", n))
        python = email.message_from_bytes(archive.read(name)).get("Requires-Python", "")
    attributes = f' data-requires-python="{html.escape(python)}"' if python else ""
    return _link(wheel, page, f"#sha256={store.sha256_of(wheel)}", attributes)


def _write_page(folder: Path, links: Iterable[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "index.html").write_text(
        f"<!DOCTYPE html>\n<html><body>\n{''.join(links)}</body></html>\n"
    )


def main(argv: Sequence[str]) -> int:
    root = Path(argv[0])
    indexes: dict[Path, dict[str, set[Path]]] = defaultdict(lambda: defaultdict(set))
    for channel, source in zip(argv[1::2], map(Path, argv[2::2]), strict=True):
        project = source.name.partition("-")[0].replace("_", "-")
        wheel = root / project / source.name
        wheel.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, wheel)
        for index in (root, root / channel):
            indexes[index][project].add(wheel)
    for index, projects in indexes.items():
        _write_page(index, (_link(index / name, index, "/") for name in sorted(projects)))
        for name, wheels in projects.items():
            _write_page(
                index / name, (_wheel_link(wheel, index / name) for wheel in sorted(wheels))
            )
    return 0
