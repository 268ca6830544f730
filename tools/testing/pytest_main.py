"""Runs pytest as a Bazel test: its filter, shards, XML and temporary folder."""

import json
import os
import sys
from pathlib import Path

import pytest

_SETTINGS = ("pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


class BazelPlugin:
    def __init__(self, node_filter: str) -> None:
        self._node_filter = node_filter
        self.selected = 0  # Before sharding.

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "gpu(count=1): skipped with fewer GPUs than that")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        chosen = [item for item in items if self._matches(item.nodeid)]
        self.selected = len(chosen)
        shard = int(os.environ.get("TEST_SHARD_INDEX", "0"))
        chosen = chosen[shard :: int(os.environ.get("TEST_TOTAL_SHARDS", "1"))]
        kept = set(chosen)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = chosen

    def _matches(self, node: str) -> bool:
        """Whether the filter names this test, its class or its function."""
        _, found, rest = node.partition(self._node_filter) if self._node_filter else ("", "*", "")
        return bool(found) and rest[:1] in ("", ":", "[")

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if marker := item.get_closest_marker("gpu"):
            import torch

            item.user_properties.append(("gpu", True))
            needed = marker.kwargs.get("count", marker.args[0] if marker.args else 1)
            if (present := torch.cuda.device_count()) < needed:
                pytest.skip(f"needs {needed} GPU(s), and this machine has {present}")


def _pass_deps_to_child_processes() -> None:
    """rules_python 1.7 and later put them on this process's path alone."""
    stdlib = os.path.dirname(os.path.dirname(os.__file__))
    deps = [path for path in sys.path if ".runfiles" in path and not path.startswith(stdlib)]
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([*deps, *inherited]))


def main() -> int:
    _pass_deps_to_child_processes()
    files = json.loads(os.environ.pop("FATWOOD_TEST_FILES"))
    files = [name for name in files if Path(name).name not in ("conftest.py", "__init__.py")]
    if not files:
        sys.exit("The test's srcs has no test file.")
    arguments = ["-p", "no:cacheprovider", "--rootdir=.", "--confcutdir=.", "-ra", *files]
    # Capturing at the level of files would lose the last words of native code that crashes.
    arguments.append("--capture=sys")
    # Without a sandbox, pytest's search for settings would go on into files that are no input.
    folders = {folder for name in files for folder in Path(name).parents}
    if not any((folder / name).exists() for folder in folders for name in _SETTINGS):
        arguments += ["-c", os.devnull]
    if xml := os.environ.get("XML_OUTPUT_FILE"):
        arguments.append(f"--junitxml={xml}")
    if folder := os.environ.get("TEST_TMPDIR"):
        arguments.append(f"--basetemp={folder}/pytest")
    if status := os.environ.get("TEST_SHARD_STATUS_FILE"):
        Path(status).touch()
    if os.environ.get("TESTBRIDGE_TEST_RUNNER_FAIL_FAST") == "1":
        arguments.append("--exitfirst")

    selection = os.environ.get("TESTBRIDGE_TEST_ONLY", "")
    is_node = "::" in selection
    if selection and not is_node:
        arguments += ["-k", selection]
    plugin = BazelPlugin(selection if is_node else "")
    code = pytest.main([*arguments, *sys.argv[1:]], plugins=[plugin])

    # More shards than tests leave some shards empty, which is no failure.
    return 0 if code == pytest.ExitCode.NO_TESTS_COLLECTED and plugin.selected else code


if __name__ == "__main__":
    sys.exit(main())
