"""Writes the BUILD file: the extensions, the package, `//:python`, the tests and the wheel."""

import fnmatch
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from tools.migrate import globs
from tools.migrate.builds import CPU
from tools.migrate.choices import Choices
from tools.migrate.extensions import Target, part_name
from tools.migrate.layout import Layout
from tools.migrate.metadata import Metadata
from tools.migrate.placed_files import placing_statements
from tools.migrate.project import Project
from tools.migrate.python_files import TEST_PATTERNS, PythonFiles
from tools.migrate.report import Report
from tools.migrate.sources import HEADER_SUFFIXES, TIERS
from tools.migrate.starlark import Call, Code, Comprehension, Sum, Value, joined, render
from tools.migrate.wheel_target import wheel_target

_LOADS = {
    "@bazel_skylib//lib:selects.bzl": ["selects"],
    "@bazel_skylib//rules:copy_file.bzl": ["copy_file"],
    "@bazel_skylib//rules:write_file.bzl": ["write_file"],
    "@fatwood//:torch_libs.bzl": [
        "cython_source",
        "requires_cuda",
        "torch_cc_library",
        "torch_compile_commands",
        "torch_extension",
        "torch_interpreter",
        "torch_py_test",
        "torch_wheel",
    ],
    "@rules_python//python:py_library.bzl": ["py_library"],
}
_FEW_TESTS = 5  # With more files, each is a test of its own, which is cached and fails by itself.
_GUARDED = ("py_library", "torch_extension")
_RESERVED = ("compile_commands", "entry_points", "metadata", "pytest", "python", "wheel")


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
    return joined([listed, Call("glob", [sorted(globs)]) if globs else []])


class BuildFile:
    def __init__(
        self,
        project: Project,
        described: Mapping[str, Metadata],
        targets: Sequence[Target],
        files: PythonFiles,
        layout: Layout,
        choices: Choices,
    ) -> None:
        self._parts = [target for target in targets if target.is_part]
        targets = [target for target in targets if not target.is_part]
        self._project, self._described, self._targets = project, described, targets
        self._files, self._layout, self._choices = files, layout, choices
        self._statements: list[str | Call | Comprehension] = []
        lasts = [target.module.rpartition(".")[2] for target in targets]
        short = len(set(lasts)) == len(lasts) and not set(lasts) & set(_RESERVED)
        self._names = {
            t.module: last if short else f"{t.module}.ext"
            for t, last in zip(targets, lasts, strict=True)
        }
        self._own = described[project.default]
        self.package = re.sub(r"\W", "_", self._own.name, flags=re.ASCII).lower()
        is_file = (project.root / self.package).is_file()  # Such as a script.
        if is_file or self.package in (*self._names.values(), *_RESERVED):
            self.package += "_package"

    def text(self, has_extra: bool, report: Report) -> str:
        placed = self._placed_everywhere()
        self._statements += placing_statements(self._project, self._layout, placed, self._choices)
        self._statements.append(self._package(self._extensions(), placed, has_extra))
        deps = [f":{self.package}"]
        self._statements.append(Call("torch_interpreter", [], {"name": "python", "deps": deps}))
        self._statements += self._tests(deps) if self._files.tests else []
        self._statements += [
            self._wheel(deps, report),
            Call("torch_compile_commands", [], {"name": "compile_commands", "targets": deps}),
        ]
        parts = [
            statement if isinstance(statement, str) else render(self._guarded(statement))
            for statement in self._statements
        ]
        settings = self._choices.settings() if self._choices.depends_on_archs else []
        body = "\n\n".join([*settings, *parts])
        loads = [
            f"load({', '.join(map(render, [file, *used]))})"
            for file, names in _LOADS.items()
            if (used := [name for name in names if re.search(rf"\b{name}(?:\.\w+)?\(", body)])
        ]
        return "\n".join(loads) + f"\n\n{body}\n"

    def _guarded(self, statement: Call | Comprehension) -> Call | Comprehension:
        """Has a target refuse architectures that setup.py was not run for, if those matter."""
        if isinstance(statement, Comprehension):
            element = self._guarded(statement.element)
            assert isinstance(element, Call)
            return Comprehension(element, statement.loop)
        if not self._choices.depends_on_archs or statement.function not in _GUARDED:
            return statement
        own = statement.keywords.get("target_compatible_with", [])
        guard = {"target_compatible_with": joined([own, Code("KNOWN_ARCHS")])}
        return Call(statement.function, [], {**statement.keywords, **guard})

    def _root_of(self, module: str) -> str:
        default = next(iter(self._files.roots.values()), ".")
        return self._files.roots.get(module.partition(".")[0], default)

    def _extensions(self) -> list[Value]:
        """Writes the extensions. Returns terms that list those of the variant."""
        included = {path for target in [*self._targets, *self._parts] for path in target.included}
        folders = {folder for target in [*self._targets, *self._parts] for folder in target.folders}
        # A glob finds only what is there, and a label must not be listed twice.
        placed = included & self._layout.placed.keys()
        patterns = [f"*{suffix}" for suffix in HEADER_SUFFIXES]
        hdrs: Value = sorted(included) if placed else _files(included, folders, patterns)

        alike: dict[str, list[Target]] = {}
        for target in self._targets:
            # Options for nvcc do no harm to an extension that has no .cu file.
            shared = {k: v for k, v in target.attributes.items() if k != "cuda_copts"}
            key = repr((target.module.rpartition(".")[0], shared, target.variants))
            others = (t.attributes.get("cuda_copts") for t in alike.get(key, []))
            own = target.attributes.get("cuda_copts")
            fits = self._names[target.module].isidentifier() and (
                not own or all(o in (None, own) for o in others)
            )
            alike.setdefault(key if fits else target.module, []).append(target)
        if hdrs and len(alike) + len(self._parts) > 1:
            self._statements.append(f"HDRS = {render(hdrs)}")
            hdrs = Code("HDRS")

        for part in self._parts:
            named = {"name": part_name(part.module), "srcs": part.srcs, "hdrs": hdrs}
            attributes = part.attributes | {k: v for k, v in named.items() if v} | {"pch": part.pch}
            self._statements.append(Call("torch_cc_library", [], attributes))
        self._statements += [call for target in self._targets for call in target.cython]

        terms: list[Value] = []
        for group in alike.values():
            term = self._write_group(group, hdrs)
            present = {
                key: term if key in group[0].variants else [] for key in self._project.builds
            }
            terms.append(self._choices.value(present))
        return terms

    def _write_group(self, group: Sequence[Target], hdrs: Value) -> Value:
        """Writes extensions that differ only in their sources. Returns a list of them."""
        first = group[0]
        attributes = {name: value for target in group for name, value in target.attributes.items()}
        attributes |= {"hdrs": hdrs} if hdrs else {}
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
            self._statements.append(Call("torch_extension", [], attributes))
            return [f":{name}"]
        variable = "EXTENSIONS" if CPU in first.variants else "CUDA_EXTENSIONS"
        taken = sum(str(statement).startswith(variable) for statement in self._statements)
        variable += f"_{taken + 1}" if taken else ""
        attributes |= {"name": Code("name"), "srcs": Code("srcs")}
        attributes |= {"module_name": Sum([f"{package}.", Code("name")])} if package else {}
        loop = Comprehension(
            Call("torch_extension", [], attributes), f"for name, srcs in {variable}.items()"
        )
        table = {self._names[target.module]: target.srcs for target in group}
        self._statements += [f"{variable} = {render(table)}", loop]
        return Code(f"{variable}.keys()")

    def _packaged_everywhere(self) -> set[str]:
        return set.intersection(*map(set, self._files.packaged.values()))

    def _placed_everywhere(self) -> dict[str, str]:
        """The package's files that a rule puts in place alike in all variants, and whence."""
        placed = self._layout.placed
        paths = sorted(self._packaged_everywhere() & placed.keys())
        sources = {path: set(placed[path].values()) for path in paths}
        return {path: min(files) for path, files in sources.items() if len(files) == 1}

    def _package(self, extensions: list[Value], placed: Mapping[str, str], has_extra: bool) -> Call:
        files, original = self._files, self._project.copy.original
        tops = [os.path.normpath(f"{root}/{name}") for name, root in files.roots.items()]
        roots = {*files.roots.values(), *(self._root_of(target.module) for target in self._targets)}
        plain = self._packaged_everywhere() - self._layout.placed.keys()
        modules = {path for path in plain if path.endswith(".py")}
        others = {
            variant: [path for path in paths if path not in plain and path not in placed]
            for variant, paths in files.packaged.items()
        }
        data = [globs.exact(original, plain - modules, tops), self._choices.items(others)]
        data += [Code("PLACED.keys()")] if placed else []
        data += [self._metadata(min(roots))] if files.reads_metadata else []
        attributes: dict[str, Value] = {
            "name": self.package,
            "srcs": globs.exact(original, modules, tops),
            "data": joined(data),
            "imports": sorted(roots),
            "visibility": ["//visibility:public"],
            "deps": joined([*extensions, ["@fatwood//libs:py_extra"] if has_extra else []]),
        }
        return Call("py_library", [], {name: value for name, value in attributes.items() if value})

    def _metadata(self, root: str) -> list[str]:
        """Writes what `importlib.metadata` finds of an installed package. Returns its labels."""
        folder = os.path.normpath(f"{root}/" + re.sub(r"[^\w]+", "_", self._own.name))
        heads = {
            variant: ["Metadata-Version: 2.1", f"Name: {own.name}", f"Version: {own.version}"]
            for variant, own in self._described.items()
        }
        groups = self._own.entry_points
        files = {"metadata": ("METADATA", self._choices.items(heads, ordered=True))}
        if lines := [line for group in groups for line in (f"[{group}]", *groups[group])]:
            files["entry_points"] = ("entry_points.txt", lines)
        for name, (file, content) in files.items():
            attributes = {"name": name, "out": f"{folder}.dist-info/{file}", "content": content}
            self._statements.append(Call("write_file", [], attributes))
        return [f":{name}" for name in files]

    def _wheel(self, deps: list[str], report: Report) -> Call:
        packages = {
            variant: sorted(
                tops | {t.module.partition(".")[0] for t in self._targets if variant in t.variants}
            )
            for variant, tops in self._files.tops.items()
        }
        attributes = wheel_target(
            self._project,
            self._described,
            packages,
            self._files.loose,
            self._layout,
            self._choices,
            report,
        )
        return Call("torch_wheel", [], attributes | {"name": "wheel", "deps": deps})

    def _tests(self, deps: list[str]) -> list[str | Call | Comprehension]:
        files = self._files
        everything = [f"{folder}/**" for folder in files.test_folders]
        data = joined(
            [
                files.test_settings,
                Call("glob", [everything], {"exclude": ["**/*.pyc"]}) if everything else [],
            ]
        )
        attributes: dict[str, Value] = {"size": "large", "deps": deps}
        attributes |= {"data": data} if data else {}
        if len(files.tests) <= _FEW_TESTS:
            srcs = _files(files.tests, files.test_folders, TEST_PATTERNS)
            return [Call("torch_py_test", [], attributes | {"name": "pytest", "srcs": srcs})]
        # pytest finds each conftest.py among the data.
        tests = [path for path in files.tests if os.path.basename(path) != "conftest.py"]
        name = Code('test.removesuffix(".py")')
        each = Call("torch_py_test", [], attributes | {"name": name, "srcs": [Code("test")]})
        suite: dict[str, Value] = {
            "name": "pytest",
            "tests": Code(f"[{name.text} for test in TESTS]"),
        }
        return [
            f"TESTS = {render(_files(tests, files.test_folders, TEST_PATTERNS))}",
            Comprehension(each, "for test in TESTS"),
            Call("test_suite", [], suite),
        ]
