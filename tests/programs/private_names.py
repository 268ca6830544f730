"""Finds torch's private names in Python sources."""

import ast
import functools
import importlib
import inspect
import re

import torch

_OF_PYTHON = {"_getframe", "_make", "_replace"}
_ABSENT = object()


def _is_private(name):
    return name.startswith("_") and not name.endswith("__") and name != "_"


def _is_torchs_private(path):
    top, *rest = path.split(".")
    return top == "torch" and any(_is_private(part) or part == "experimental" for part in rest)


def _imports(tree):
    """For each import from torch: its node and path, and the name and path that it binds."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            is_from = isinstance(node, ast.ImportFrom)
            path = f"{node.module}.{alias.name}" if is_from else alias.name
            if path.partition(".")[0] == "torch":
                bound = alias.asname or alias.name.partition(".")[0]
                yield node, path, bound, path if is_from or alias.asname else "torch"


def _child(owner, name):
    found = getattr(owner, name, _ABSENT)
    if found is _ABSENT and hasattr(owner, "__path__"):
        try:
            return importlib.import_module(f"{owner.__name__}.{name}")
        except ImportError:
            return _ABSENT
    return found


@functools.cache
def _source_of(owner):
    try:
        return inspect.getsource(owner)
    except (OSError, TypeError):  # It is native.
        return ""


def _mentions(owner, name):
    """Instances' attributes, inner functions and keys show only in the source."""
    pattern = rf'(def |\.){name}\b|"{name}"|^ +{name}:'
    holders = owner.__mro__ if inspect.isclass(owner) else [owner]
    return hasattr(owner, name) or any(re.search(pattern, _source_of(x), re.M) for x in holders)


class Lookup(ast.NodeVisitor):
    """Looks up in torch each name that a module of `fatwood._internals` uses."""

    def __init__(self, source):
        self.present, self.missing = set(), []
        self._imported, self._classes = {}, {}
        tree = ast.parse(source)
        for node, path, bound, bound_path in _imports(tree):
            self._import(node, path)
            self._imported[bound] = self._import(node, bound_path)
        self.visit(tree)
        self.missing = list(dict.fromkeys(self.missing))

    def _note(self, node, name, exists, spelling):
        if exists:
            self.present.add(name)
        else:
            self.missing.append(f"{node.lineno}: {spelling}")

    def _import(self, node, path):
        found = torch
        for name in path.split(".")[1:]:
            found = _child(found, name)
            self._note(node, name, found is not _ABSENT, path)
        return found

    def _value(self, node):
        """None for what is not torch's."""
        if isinstance(node, ast.Name):
            return self._imported.get(node.id)
        if not isinstance(node, ast.Attribute):
            self.visit(node)
            return None
        name, spelling = node.attr, ast.unparse(node)
        kind = self._classes.get(ast.unparse(node.value))
        owner = kind or self._value(node.value)
        if owner is _ABSENT:
            return _ABSENT
        if kind:
            self._note(node, name, _mentions(kind, name), f"{kind.__name__}.{name}")
        elif owner is not None:
            found = _child(owner, name)
            self._note(node, name, found is not _ABSENT, spelling)
            return found
        elif _is_private(name):
            self._note(node, name, False, f"{spelling} (or its owner needs an annotation)")
        return None

    def _annotate(self, name, annotation):
        if isinstance(annotation, ast.Constant):
            annotation = ast.parse(annotation.value, mode="eval").body
        kind = self._value(annotation.left if isinstance(annotation, ast.BinOp) else annotation)
        self._classes[name] = kind if inspect.isclass(kind) else None

    def visit_Attribute(self, node):
        self._value(node)

    def visit_FunctionDef(self, node):
        outer, self._classes = self._classes, dict(self._classes)
        self.generic_visit(node)
        self._classes = outer

    def visit_arg(self, node):
        if node.annotation:
            self._annotate(node.arg, node.annotation)

    def visit_AnnAssign(self, node):
        self.generic_visit(node)
        self._annotate(ast.unparse(node.target), node.annotation)

    def visit_Call(self, node):
        self.generic_visit(node)
        if (function := ast.unparse(node.func)) not in ("Slot", "names_in"):
            return
        owner, has = self._value(node.args[0]), hasattr if function == "Slot" else _mentions
        for name in map(ast.literal_eval, node.args[1:]) if owner is not _ABSENT else ():
            self._note(node, name, has(owner, name), f"{ast.unparse(node.args[0])}.{name}")

    def visit_If(self, node):
        """Of a difference between versions, only this torch's side counts."""
        test = node.test
        is_probe = isinstance(test, ast.Call) and ast.unparse(test.func) == "hasattr"
        owner = self._value(test.args[0]) if is_probe else None
        if owner is None:
            self.generic_visit(node)
            return
        for statement in node.body if hasattr(owner, test.args[1].value) else node.orelse:
            self.visit(statement)


def defined_in(source):
    """The attributes that it gives to its own classes and their instances."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) == "self" else []
        for member in ast.walk(node) if isinstance(node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef):
                yield member.name
            elif isinstance(member, ast.Name) and isinstance(member.ctx, ast.Store):
                yield member.id


def uses_in(source, ours, torchs):
    """`ours` are the package's own attributes, and `torchs` the names that torch is known to have.

    Ops' names in strings are no use of this kind: they are part of the file format.
    """
    tree, own = ast.parse(source), set(defined_in(source))
    imports = list(_imports(tree))
    roots = {bound for _, _, bound, _ in imports}
    known = (ours - torchs) | _OF_PYTHON
    found = [node for node, path, *_ in imports if _is_torchs_private(path)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and _is_private(node.attr):
            owner = ast.unparse(node.value)
            is_ours = node.attr in known or (owner == "self" and node.attr in own)
            found += [node] if owner.partition(".")[0] in roots or not is_ours else []
        elif isinstance(node, ast.Call) and re.fullmatch(
            "(get|has|set)attr", ast.unparse(node.func)
        ):
            name = getattr(node.args[1], "value", None)
            found += (
                [node] if isinstance(name, str) and _is_private(name) and name not in known else []
            )
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_name = _is_private(node.value) and node.value in torchs
            is_op = is_name and hasattr(torch.ops.aten, node.value)
            found += [node] if (is_name and not is_op) or _is_torchs_private(node.value) else []
    return [f"{node.lineno}: {ast.unparse(node)}" for node in found]
