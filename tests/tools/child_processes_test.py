"""Newer releases of rules_python put a target's deps on sys.path, and set no PYTHONPATH."""

import json
import os
import subprocess
import sys

import pytest

BOOTSTRAP = (
    "import runpy, sys; sys.path += sys.argv[1].split(':'); sys.argv[:3] = sys.argv[2:3]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
CHILD = "import subprocess, sys; subprocess.check_call([sys.executable, '-c', 'import dep'])"


@pytest.fixture
def start(tmp_path):
    deps = tmp_path / "program.runfiles/deps"
    deps.mkdir(parents=True)
    (deps / "dep.py").touch()
    paths = f"{deps}:{os.path.dirname(pytest.__path__[0])}"

    def start(main, *arguments, **env):
        command = [sys.executable, "-c", BOOTSTRAP, paths, os.path.abspath(main), *arguments]
        subprocess.check_call(command, cwd=tmp_path, env=env)

    return start


def test_of_the_interpreter(start):
    start("tools/interpreter/main.py", "-c", CHILD)


def test_of_a_test(start, tmp_path):
    (tmp_path / "a_test.py").write_text(f"def test(): {CHILD}")
    start("tools/testing/pytest_main.py", FATWOOD_TEST_FILES=json.dumps(["a_test.py"]))
