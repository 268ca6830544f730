"""Writes the BUILD file: the extensions, the package, `//:python`, the tests and the wheel."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence

from tools.migrate.extensions import Target
from tools.migrate.project import Project
from tools.migrate.python_files import TEST_PATTERNS, PythonFiles
from tools.migrate.sources import HEADER_SUFFIXES, TIERS
from tools.migrate.starlark import Call, Code, Comprehension, Sum, Value, by_device, on_cuda, render

_LOADS = {
    "@bazel_skylib//rules:write_file.bzl": ["write_file"],
    "@fatwood//:torch_libs.bzl": [
        "requires_cuda",
        "torch_compile_commands",
        "torch_extension",
        "torch_interpreter",
        "torch_py_test",
        "torch_wheel",
    ],
    "@rules_python//python:py_library.bzl": ["py_library"],
}
_RESERVED = ("compile_commands", "metadata", "pytest", "python", "wheel")


def _files(files: Iterable[str], folders: Iterable[str], patterns: Sequence[str]) -> Value:
    """`files` as a glob of `patterns` under `folders`, and a list of those that fit none."""
    outermost_first = sorted((f for f in folders if not re.search(r"[*?]", f)), key=len)
    globs, listed = set(), []
    for file in sorted(files):
        folder = next((f for f in outermost_first if file.startswith(f + "/")), None)
        pattern = next((p for p in patterns if fnmatch.fnmatch(os.path.basename(file), p)), None)
        if folder and pattern:
            globs.add(f"{folder}/**/{pattern}")
        else:
            listed.append(file)
    return _joined([listed, Call("glob", [sorted(globs)]) if globs else []])


class BuildFile:
    def __init__(
        self, project: Project, targets: Sequence[Target], files: PythonFiles, has_extra: bool
    ) -> None:
        self._project, self._targets, self._files, self._has_extra = (
            project,
            targets,
            files,
            has_extra,
        )
        self._statements: list[str] = []
        lasts = [target.module.rpartition(".")[2] for target in targets]
        short = len(set(lasts)) == len(lasts) and not set(lasts) & set(_RESERVED)
        self._names = {
            t.module: last if short else f"{t.module}.ext"
            for t, last in zip(targets, lasts, strict=True)
        }
        self.package = re.sub(r"\W", "_", project.setup.name, flags=re.ASCII).lower()
        if self.package in (*self._names.values(), *_RESERVED):
            self.package += "_package"

    def text(self) -> str:
        package = self._package(*self._extensions())
        deps = [f":{self.package}"]
        calls = [package, Call("torch_interpreter", [], {"name": "python", "deps": deps})]
        calls += [self._tests(deps)] if self._files.tests else []
        calls.append(self._wheel(deps))
        calls.append(
            Call("torch_compile_commands", [], {"name": "compile_commands", "targets": deps})
        )
        body = "\n\n".join([*self._statements, *map(render, calls)])
        loads = [
            f"load({', '.join(map(render, [file, *used]))})"
            for file, names in _LOADS.items()
            if (used := [name for name in names if re.search(rf"\b{name}\(", body)])
        ]
        return "\n".join(loads) + f"\n\n{body}\n"

    def _root_of(self, module: str) -> str:
        default = next(iter(self._files.roots.values()), ".")
        return self._files.roots.get(module.partition(".")[0], default)

    def _extensions(self) -> tuple[list[Value], list[Value]]:
        """Writes the extensions. Returns terms that list them without CUDA, and with it."""
        included = {path for target in self._targets for path in target.included}
        folders = {folder for target in self._targets for folder in target.folders}
        hdrs = _files(included, folders, [f"*{suffix}" for suffix in HEADER_SUFFIXES])

        alike: dict[str, list[Target]] = {}
        for target in self._targets:
            # Options for nvcc do no harm to an extension that has no .cu file.
            shared = {k: v for k, v in target.attributes.items() if k != "cuda_copts"}
            key = repr((target.module.rpartition(".")[0], shared, target.cpu_only))
            others = (t.attributes.get("cuda_copts") for t in alike.get(key, []))
            own = target.attributes.get("cuda_copts")
            fits = self._names[target.module].isidentifier() and (
                not own or all(o in (None, own) for o in others)
            )
            alike.setdefault(key if fits else target.module, []).append(target)
        if hdrs and len(alike) > 1:
            self._statements.append(f"HDRS = {render(hdrs)}")
            hdrs = Code("HDRS")

        cpu: list[Value] = []
        cuda: list[Value] = []
        for group in alike.values():
            term = self._write_group(group, hdrs)
            cpu += [] if group[0].cuda_only else [term]
            cuda += [] if group[0].cpu_only else [term]
        return cpu, cuda

    def _write_group(self, group: Sequence[Target], hdrs: Value) -> Value:
        """Writes extensions that differ only in their sources. Returns a list of them."""
        first = group[0]
        attributes = {name: value for target in group for name, value in target.attributes.items()}
        attributes |= {"hdrs": hdrs} if hdrs else {}
        attributes |= {} if self._project.setup.abi_suffix else {"abi_suffix": False}
        root = self._root_of(first.module)
        attributes |= {} if root == "." else {"imports": [root]}
        pch = max((target.pch for target in group), key=TIERS.index)
        if pch != ("torch" if "py_limited_api" in attributes else "python"):
            attributes.setdefault("pch", pch)

        package = first.module.rpartition(".")[0]
        if len(group) == 1:
            name = self._names[first.module]
            attributes |= {"name": name, "srcs": first.srcs}
            attributes |= {"module_name": first.module} if first.module != name else {}
            self._statements.append(render(Call("torch_extension", [], attributes)))
            return [f":{name}"]
        variable = "CUDA_EXTENSIONS" if first.cuda_only else "EXTENSIONS"
        taken = sum(statement.startswith(variable) for statement in self._statements)
        variable += f"_{taken + 1}" if taken else ""
        attributes |= {"name": Code("name"), "srcs": Code("srcs")}
        attributes |= {"module_name": Sum([f"{package}.", Code("name")])} if package else {}
        loop = Comprehension(
            Call("torch_extension", [], attributes), f"for name, srcs in {variable}.items()"
        )
        table = {self._names[target.module]: target.srcs for target in group}
        self._statements += [f"{variable} = {render(table)}", render(loop)]
        return Code(f"{variable}.keys()")

    def _package(self, cpu: list[Value], cuda: list[Value]) -> Call:
        files = self._files
        tops = [os.path.normpath(f"{root}/{name}") for name, root in files.roots.items()]
        roots = {*files.roots.values(), *(self._root_of(target.module) for target in self._targets)}
        attributes: dict[str, Value] = {
            "name": self.package,
            "imports": sorted(roots),
            "visibility": ["//visibility:public"],
        }
        attributes |= {"srcs": _files(files.modules, tops, ["*.py"])} if files.modules else {}
        data = _files(
            files.data, tops, sorted({"*" + os.path.splitext(f)[1] for f in files.data} - {"*"})
        )
        if files.reads_metadata:
            data = _joined([[self._metadata(min(roots))], data])
        attributes |= {"data": data} if data else {}

        always = [term for term in cpu if term in cuda] + (
            [["@fatwood//libs:py_extra"]] if self._has_extra else []
        )
        only_cuda, only_cpu = (
            _joined([t for t in terms if t not in always]) for terms in (cuda, cpu)
        )
        if only_cuda or only_cpu:
            always.append(on_cuda(only_cuda, only_cpu))
        return Call("py_library", [], attributes | {"deps": _joined(always)})

    def _metadata(self, root: str) -> str:
        """Writes what `importlib.metadata` finds of an installed package. Returns its label."""
        setup = self._project.setup
        folder = re.sub(r"[^\w.]+", "_", setup.name) + ".dist-info"
        content = ["Metadata-Version: 2.1", f"Name: {setup.name}", f"Version: {setup.version}"]
        out = os.path.normpath(f"{root}/{folder}/METADATA")
        self._statements.append(
            render(Call("write_file", [], {"name": "metadata", "out": out, "content": content}))
        )
        return ":metadata"

    def _wheel(self, deps: list[str]) -> Call:
        setup, project = self._project.setup, self._project

        def tops(targets: Iterable[Target]) -> list[str]:
            return sorted({*self._files.roots, *(t.module.partition(".")[0] for t in targets)})

        def without_torch(texts: list[str]) -> list[str]:
            return [text for text in texts if not re.match(r"torch(?![\w.-])", text, re.IGNORECASE)]

        def first(pattern: str) -> str:
            paths = sorted(
                path
                for path in project.folder.iterdir()
                if re.fullmatch(pattern, path.name, re.IGNORECASE)
            )
            return next((project.relative(path) or "" for path in paths if path.is_file()), "")

        attributes: dict[str, Value] = {
            "name": "wheel",
            "distribution": setup.name,
            "version": setup.version,
            "packages": by_device(
                tops(t for t in self._targets if not t.cuda_only),
                tops(t for t in self._targets if not t.cpu_only),
            ),
            "summary": setup.summary,
            "requires": without_torch(setup.all_requires),
            "extras": {
                name: without_torch(texts)
                for name, texts in sorted(setup.extras.items())
                if ":" not in name
            },
            "entry_points": setup.entry_points,
            "readme": first(r"readme(?:\.md|\.rst|\.txt)?"),
            "license_file": first(r"(?:licen[cs]e|copying)(?:\.md|\.txt)?"),
            "deps": deps,
        }
        return Call("torch_wheel", [], {name: value for name, value in attributes.items() if value})

    def _tests(self, deps: list[str]) -> Call:
        files = self._files
        everything = [f"{folder}/**" for folder in files.test_folders]
        data = _joined(
            [
                files.test_settings,
                Call("glob", [everything], {"exclude": ["**/*.pyc"]}) if everything else [],
            ]
        )
        attributes = {
            "name": "pytest",
            "size": "large",
            "srcs": _files(files.tests, files.test_folders, TEST_PATTERNS),
            "deps": deps,
        }
        return Call("torch_py_test", [], attributes | ({"data": data} if data else {}))


def _joined(terms: Sequence[Value]) -> Value:
    """The sum of terms, with all the plain lists among them as one."""
    plain = sorted(str(item) for term in terms if isinstance(term, list) for item in term)
    rest = [term for term in terms if not isinstance(term, list)]
    return Sum([plain, *rest] if plain else rest) if rest else plain
