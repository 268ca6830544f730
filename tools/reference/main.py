"""Writes docs/reference.md from the docstrings of the public .bzl files and from the flags."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_HEAD = """\
# Reference

<!-- Generated: edit the sources, and run `tools/bazel run //tools:reference`. -->
"""


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def _code(node: ast.expr | None) -> str:
    return "required" if node is None else "`" + ast.unparse(node).replace("'", '"') + "`"


def _function(function: ast.FunctionDef) -> str:
    prose, _, rest = (ast.get_docstring(function) or "").partition("\nArgs:\n")
    entries = re.findall(r"^  ([\w*]+): (.*(?:\n    .*)*)", rest.partition("\nReturns:")[0], re.M)
    texts = {name: " ".join(text.split()) for name, text in entries}
    spec = function.args
    defaults = [*[None] * (len(spec.args) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    arguments = zip([*spec.args, *spec.kwonlyargs], defaults, strict=True)
    rows = [[f"`{each.arg}`", _code(default), texts[each.arg]] for each, default in arguments]
    rows += [["`**kwargs`", "", texts["**kwargs"]]] if spec.kwarg else []
    table = "\n\n" + _table(["Argument", "Default", "Meaning"], rows) if rows else ""
    return f"### {function.name}\n\n{prose.partition('Returns:')[0].strip()}{table}"


def _keywords(call: ast.expr) -> dict[str | None, ast.expr]:
    return {each.arg: each.value for each in call.keywords} if isinstance(call, ast.Call) else {}


def _tag(name: str, call: ast.Call) -> str:
    attributes, rows = _keywords(call)["attrs"], []
    assert isinstance(attributes, ast.Dict)
    for key, value in zip(attributes.keys, attributes.values, strict=True):
        facts = _keywords(value)
        default = (
            "required"
            if "mandatory" in facts
            else _code(facts["default"])
            if "default" in facts
            else ""
        )
        rows.append([_code(key).replace('"', ""), default, ast.literal_eval(facts["doc"])])
    doc = ast.literal_eval(_keywords(call)["doc"])
    return f"### torch.{name}\n\n{doc}\n\n{_table(['Attribute', 'Default', 'Meaning'], rows)}"


def _exports(root: Path, file: str) -> Iterator[str]:
    """A section for each function that the file defines or exports again, and each tag."""
    defined: dict[str, ast.FunctionDef] = {}
    for statement in ast.parse((root / file).read_text()).body:
        if isinstance(statement, ast.FunctionDef) and not statement.name.startswith("_"):
            yield _function(statement)
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            label = ast.literal_eval(statement.value.args[0])
            body = ast.parse((root / label.removeprefix("//").replace(":", "/")).read_text()).body
            defined |= {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
        elif isinstance(statement, ast.Assign):
            name, value = ast.unparse(statement.targets[0]), statement.value
            if isinstance(value, ast.Name):
                yield _function(defined[name])
            elif isinstance(value, ast.Call) and ast.unparse(value.func) == "tag_class":
                yield _tag(name.removeprefix("_"), value)


def _flags(root: Path) -> str:
    rows = []
    text = (root / "config/BUILD.bazel").read_text()
    for comment, code in re.findall(r"((?:^# .*\n)+)(\w+_flag\((?s:.*?)\n\))", text, re.M):
        facts = _keywords(ast.parse(code, mode="eval").body)
        values = f" One of {_code(facts['values'])}." if "values" in facts else ""
        meaning = " ".join(comment.replace("# ", "").split()) + values
        rows.append(
            [
                f"`:{ast.literal_eval(facts['name'])}`",
                _code(facts["build_setting_default"]),
                meaning,
            ]
        )
    return _table(["Flag", "Default", "Meaning"], rows)


def render(root: Path) -> str:
    sections = [_HEAD.rstrip()]
    for file in ("torch_libs.bzl", "core.bzl", "extensions.bzl", "repositories.bzl"):
        sections += [f"## @fatwood//:{file}", *_exports(root, file)]
    return "\n\n".join([*sections, "## @fatwood//config", _flags(root)]) + "\n"


def main(_: Sequence[str]) -> int:
    root = Path(os.environ["BUILD_WORKSPACE_DIRECTORY"])
    (root / "docs/reference.md").write_text(render(root))
    return 0
