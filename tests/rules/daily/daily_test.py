"""torch_stubs, and the failures of torch_opcheck_test."""

import json
import os
import re
import subprocess

HERE = "tests/rules/daily"


def test_stubs_are_copied_beside_the_sources(tmp_path):
    env = {"BUILD_WORKSPACE_DIRECTORY": str(tmp_path), "PATH": os.defpath}
    subprocess.check_call([f"{HERE}/stubs.sh"], env=env)
    stubs = {path.name: path.read_text() for path in (tmp_path / HERE / "_C").iterdir()}
    assert "def named(x: torch.Tensor, name: str) -> torch.Tensor" in stubs["__init__.pyi"]
    assert "def yes() -> bool" in stubs["inner.pyi"]


def test_opcheck_fails_on_a_wrong_schema_and_on_an_operator_with_no_sample():
    env = {
        "FATWOOD_TEST_FILES": json.dumps(["tools/testing/check_operators.py"]),
        "FATWOOD_OPCHECK": json.dumps({"checks": [], "skip": []}),
        "FATWOOD_OPCHECK_EXTENSIONS": next(
            f"{HERE}/{n}" for n in os.listdir(HERE) if n.endswith(".so")
        ),
        "FATWOOD_OPCHECK_SAMPLES": f"{HERE}/samples.py",
        "RUNFILES_DIR": os.environ["RUNFILES_DIR"],
        "HOME": os.environ["TEST_TMPDIR"],
    }
    result = subprocess.run(
        [f"{HERE}/failing_opcheck"], env=env, capture_output=True, text=True, check=False
    )
    assert re.findall(r"FAILED .*\[daily::(\w+)-cpu", result.stdout) == ["lies_", "unsampled"]
    assert "not defined as mutable but was mutated" in result.stdout
    assert "yields nothing for daily::unsampled" in result.stdout
