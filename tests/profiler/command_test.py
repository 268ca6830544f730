"""python -m fatwood.profiler"""

import os
import subprocess
import sys

import pytest

from tests.profiler.traces import read

SCRIPT = """
import os, sys, threading, time, torch, beside
assert __name__ == "__main__"
print(sys.argv[1:])
os.chdir("/")
threading.Thread(target=lambda: (time.sleep(0.1), torch.ones(4, 5).tanh())).start()
sys.exit(3)
"""


@pytest.fixture
def run(tmp_path):
    def run(*arguments, **env):
        command = [sys.executable, "-m", "fatwood.profiler", *arguments]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": ""} | env
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_a_script_runs_unchanged(run, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/beside.py").touch()
    (tmp_path / "code/script.py").write_text(SCRIPT)
    result = run("--shapes", "code/script.py", "-o", "x y", "--help", RANK="2")
    assert (result.returncode, result.stdout) == (3, "['-o', 'x y', '--help']\n")
    assert "aten::tanh" in result.stderr
    (tanh,) = read(tmp_path / "trace-rank2.pftrace").named("aten::tanh")
    assert tanh.args["shapes"] == [[4, 5]]

    assert run("-o", "all.pftrace", "--merge", "trace-rank2.pftrace").returncode == 0
    assert list(read(tmp_path / "all.pftrace").processes.values()) == ["rank 2"]


def test_a_module_that_fails_still_leaves_its_trace(run, tmp_path):
    (tmp_path / "failing.py").write_text(
        "import sys, torch\ntorch.ones(1)\nraise KeyError(sys.argv[1])"
    )
    result = run("-o", "out.json", "-m", "failing", "--flag")
    assert result.returncode == 1
    assert "KeyError: '--flag'" in result.stderr
    assert read(tmp_path / "out.json").named("aten::ones")


def test_a_bad_output_is_refused_before_the_script_runs(run, tmp_path):
    (tmp_path / "script.py").write_text("print('ran')")
    result = run("-o", "missing/out.json", "script.py")
    assert (result.returncode, result.stdout) == (2, "")
    assert "missing/out.json" in result.stderr
    assert "Traceback" not in result.stderr
