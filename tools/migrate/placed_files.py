"""Writes the rules that put files where the package or a compile expects them."""

import os
from collections.abc import Mapping

from tools.migrate import globs, workspace
from tools.migrate.choices import Choices
from tools.migrate.layout import Layout
from tools.migrate.project import Project
from tools.migrate.starlark import Call, Code, Comprehension, Sum, Value, render


def _folders(path: str, source: str) -> tuple[str, str]:
    """The two without the names that they end in alike."""
    while path and source and os.path.basename(path) == os.path.basename(source):
        path, source = os.path.dirname(path), os.path.dirname(source)
    return path, source


def _table(project: Project, placed: Mapping[str, str]) -> str:
    """A dict, with a glob for each folder that moves, so that it finds new files too."""
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for path, source in placed.items():
        groups.setdefault(_folders(path, source), {})[path] = source
    single: dict[str, str] = {}
    terms = []
    for group in groups.values():
        sources = list(group.values())
        to, origin = (os.path.commonpath([*map(os.path.dirname, n)]) for n in (group, sources))
        is_renamed = os.path.basename(min(group)) != os.path.basename(group[min(group)])
        if not origin or is_renamed or origin.startswith(workspace.GENERATED):
            single |= group
            continue
        files = render(globs.exact(project.copy.original, sources, [origin]))
        key = f"{render(to + '/')} + " * bool(to) + f"file.removeprefix({render(origin + '/')})"
        lines = [f"{key}: file", *f"for file in {files}".split("\n")]
        terms.append("{\n" + "".join(f"    {line}\n" for line in lines) + "}")
    return " | ".join([render(single)] * bool(single) + terms)


def _link(name: Value, source: Value, path: Value) -> Call:
    return Call("copy_file", [], {"name": name, "src": source, "out": path, "allow_symlink": True})


def placing_statements(
    project: Project, layout: Layout, packaged: Mapping[str, str], choices: Choices
) -> list[str | Call | Comprehension]:
    """`packaged` becomes the dict PLACED, and each other file of the layout a target of its own."""
    statements: list[str | Call | Comprehension] = []
    if packaged:
        link = _link(Sum(["place/", Code("path")]), Code("file"), Code("path"))
        statements += [
            "# A path in the package: the file that setup.py puts there.\n"
            f"PLACED = {_table(project, packaged)}",
            Comprehension(link, "for path, file in PLACED.items()"),
        ]
    for path, sources in sorted(layout.placed.items()):
        if path not in packaged:
            statements.append(_link(f"place/{path}", choices.value(sources), path))
    return statements
