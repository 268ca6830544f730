import subprocess

import pytest


@pytest.mark.parametrize(("name", "program"), [("lock", "update_locks"), ("migrate", "migrate")])
def test_a_command_starts_from_its_runfiles(name, program):
    assert b"usage:" in subprocess.check_output([f"tools/run_{name}", program, "--help"])
