"""//:quickstart and //:python."""

import os
import re
import subprocess


def test_the_quickstart_learns_resumes_and_exports():
    output = subprocess.check_output(["./quickstart"], text=True)
    assert "Resumed at epoch 10" in output
    assert float(re.search(r"exported program gets ([\d.]+)%", output)[1]) > 95
    assert re.search(r"optimizer +450 ", output)
    assert "training: full" in output


def test_python_runs_in_the_callers_folder_and_so_do_its_children(tmp_path):
    (tmp_path / "beside.py").write_text("WORDS = 'a b'")
    (tmp_path / "script.py").write_text(
        "import subprocess, sys, beside\n"
        "print(beside.WORDS, sys.argv[1:], sys.flags.optimize, flush=True)\n"
        "subprocess.run(['python', '-c', 'import fatwood, onnx; print(onnx.__version__)'])\n"
    )
    env = {"PATH": os.defpath, "BUILD_WORKING_DIRECTORY": str(tmp_path)}
    command = [os.path.abspath("_python.interpreter"), "-O", "script.py", "x y"]
    first, second = subprocess.check_output(command, env=env, text=True).splitlines()
    assert first == "a b ['x y'] 1"
    assert second.startswith("1.24.")
