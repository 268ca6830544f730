"""Writes the `torch_wheel` that has the files and metadata of the project's own wheel."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tools.migrate import metadata
from tools.migrate.builds import CPU, Origin
from tools.migrate.choices import Choices
from tools.migrate.layout import Layout
from tools.migrate.metadata import Metadata
from tools.migrate.project import Project
from tools.migrate.report import Report
from tools.migrate.starlark import Call, Value
from tools.package.metadata import README_TYPES


def _readme(project: Project, description: str) -> Origin:
    """The project's file with that text, or else the text."""
    original = project.copy.original
    folders = dict.fromkeys([original / project.folder.relative_to(project.root), original])
    for path in (path for folder in folders for path in sorted(folder.iterdir())):
        is_text = path.suffix.lower() in ("", ".txt", *README_TYPES) and path.is_file()
        if is_text and path.read_text("utf-8-sig", "replace").strip() == description.strip():
            return str(path.relative_to(original))
    return description.encode()


def _repeats_a_licence_file(project: Project, own: Metadata) -> bool:
    """Whether the field License is the whole text of one, as with `license = {file = ...}`."""
    words = "".join(own.further.get("License", [])).split()
    paths = (project.folder / name for name in own.further.get("License-File", []))
    return bool(words) and any(
        path.is_file() and path.read_text("utf-8-sig", "replace").split() == words for path in paths
    )


def _further_fields(
    project: Project, own: Metadata, readme: str, report: Report
) -> dict[str, list[str]]:
    """The fields that the rule would not write by itself, and those that it must leave out."""
    usual = {"Metadata-Version": ["2.4"], "Requires-Python": ["from the build"]}
    if readme:
        kind = README_TYPES.get(Path(readme).suffix.lower(), "text/plain")
        usual["Description-Content-Type"] = [kind]
    fields: dict[str, list[str]] = {name: [] for name in usual}
    fields |= own.further
    if _repeats_a_licence_file(project, own):
        del fields["License"]
        report.dropped("the metadata's License", "it repeats a file that the wheel has.")
    return {name: fields[name] for name in sorted(fields) if fields[name] != usual.get(name)}


def _without_torch(requirements: Sequence[str], report: Report) -> list[str]:
    for text in filter(metadata.is_torch, requirements):
        if text != "torch":
            report.changed(text, "the wheel requires the torch that it is built for.")
    return [text for text in requirements if not metadata.is_torch(text)]


def wheel_target(
    project: Project,
    described: Mapping[str, Metadata],
    packages: Mapping[str, Sequence[str]],
    loose_files: Mapping[str, Mapping[str, Origin]],
    layout: Layout,
    choices: Choices,
    report: Report,
) -> dict[str, Value]:
    """The attributes. `loose_files` has those that are in no package, by place and variant."""
    texts = {variant: own.description for variant, own in described.items()}
    origins = {text: _readme(project, text) for text in set(texts.values()) if text.strip()}
    readmes = {}
    if set(origins) == set(texts.values()):
        readmes = layout.labels("DESCRIPTION", {key: origins[text] for key, text in texts.items()})

    files: dict[str, dict[str, list[str]]] = {variant: {} for variant in described}
    for place, by_variant in sorted(loose_files.items()):
        for variant, label in layout.labels(place, by_variant).items():
            files[variant].setdefault(label, []).append(place)

    by_variant_and_name: dict[str, dict[str, Value]] = {
        variant: {
            "distribution": own.name,
            "version": own.version,
            "summary": own.summary,
            "readme": readmes.get(variant, ""),
            "extras": {name: _without_torch(own.extras[name], report) for name in own.extras},
            "entry_points": own.entry_points,
            "metadata": _further_fields(project, own, readmes.get(variant, ""), report),
            "files": {label: "\n".join(files[variant][label]) for label in sorted(files[variant])},
        }
        for variant, own in described.items()
    }
    attributes = {
        name: choices.value({key: own[name] for key, own in by_variant_and_name.items()})
        for name in by_variant_and_name[project.default]
    }
    attributes["packages"] = choices.items(packages)
    attributes["requires"] = choices.items(
        {variant: _without_torch(own.requires, report) for variant, own in described.items()}
    )
    if CPU not in described:
        attributes["target_compatible_with"] = Call("requires_cuda")
    return {name: value for name, value in attributes.items() if value}
