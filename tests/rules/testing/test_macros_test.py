"""The test macros, driven through the variables that Bazel sets."""

import glob
import json
import os
import subprocess
from xml.etree import ElementTree

import pytest

FOLDER = "tests/rules/testing"


@pytest.fixture
def run(tmp_path):
    def run(program="sample", arguments=(), **env):
        env = {
            "RUNFILES_DIR": os.environ["TEST_SRCDIR"],
            "FATWOOD_TEST_FILES": json.dumps([f"{FOLDER}/sample.py"]),
            "XML_OUTPUT_FILE": str(tmp_path / "test.xml"),
            **env,
        }
        code = subprocess.call([f"{FOLDER}/{program}", *arguments], env=env)
        cases = ElementTree.parse(tmp_path / "test.xml").iter("testcase")
        return code, {
            case.get("name"): [c.tag for c in case if c.tag != "properties"] for case in cases
        }

    return run


def test_results_reach_the_exit_code_and_the_xml(run):
    code, cases = run()
    assert code == 1
    assert cases["test_passes[1]"] == []
    assert cases["test_fails"] == ["failure"]
    assert cases["test_needs_gpus"] == ["skipped"]


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("passes and not too", {"test_passes[1]", "test_passes[2]"}),
        ("sample.py::test_passes", {"test_passes[1]", "test_passes[2]"}),
        (f"{FOLDER}/sample.py::test_passes[2]", {"test_passes[2]"}),
    ],
)
def test_test_filter(run, selection, expected):
    code, cases = run(TESTBRIDGE_TEST_ONLY=selection)
    assert (code, set(cases)) == (0, expected)


def test_collecting_nothing_fails(run):
    assert run(arguments=["-k", "no_such_test"]) == (pytest.ExitCode.NO_TESTS_COLLECTED, {})


def test_shards_split_the_tests_and_may_be_empty(run, tmp_path):
    status = tmp_path / "sharding"
    env = {"TEST_TOTAL_SHARDS": "4", "TEST_SHARD_STATUS_FILE": str(status)}
    shards = [run(arguments=["-k", "passes"], TEST_SHARD_INDEX=str(i), **env) for i in range(4)]
    assert [(code, len(cases)) for code, cases in shards] == [(0, 1), (0, 1), (0, 1), (0, 0)]
    assert len({name for _, cases in shards for name in cases}) == 3
    assert status.exists()


def test_a_cc_test_that_needs_a_gpu(run):
    if glob.glob("/dev/nvidia[0-9]*"):
        assert subprocess.call([f"{FOLDER}/gpu_sample"]) == 7
    else:
        assert run("gpu_sample") == (0, {"gpu": ["skipped"]})
