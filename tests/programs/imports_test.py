"""The package's modules depend on one another in one direction."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path("python")


def imports_by_module(root):
    """Those inside functions and those for type checking count too."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.glob("fatwood/**/*.py*")
        if path.suffix in (".py", ".pyi")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for statement in ast.walk(ast.parse(path.read_text())):
            if isinstance(statement, ast.Import):
                found[module].update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                assert not statement.level, f"{path} has a relative import"
                names = (f"{statement.module}.{alias.name}" for alias in statement.names)
                found[module].update(name if name in paths else statement.module for name in names)
    return found


def test_no_module_is_in_a_circle():
    imports = imports_by_module(ROOT)
    assert "fatwood._graph" in imports["fatwood._passes.fusion"]
    graphlib.TopologicalSorter(imports).prepare()


def test_the_graph_knows_nothing_of_its_users():
    below = ("fatwood._C", "fatwood._graph", "fatwood._internals", "fatwood._op_table")
    for module, imported in imports_by_module(ROOT).items():
        if module.startswith("fatwood._graph"):
            assert all(name.startswith(below) for name in imported if name.startswith("fatwood"))


def test_a_circle_through_a_function_is_found(tmp_path):
    (tmp_path / "fatwood").mkdir()
    (tmp_path / "fatwood/a.py").write_text("from fatwood import b")
    (tmp_path / "fatwood/b.py").write_text("def f():\n    from fatwood.a import g")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_by_module(tmp_path)).prepare()
