"""Runs this bundle's tests on its wheel. It needs torch and pytest, and installs nothing."""

import argparse
import collections
import json
import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree


def _run_pytest(folder: Path, tests: list[str], xml: Path, arguments: list[str]) -> int:
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site-packages")
    paths = [str(folder / "site-packages"), str(folder / "tests"), os.environ.get("PYTHONPATH")]
    env = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "XML_OUTPUT_FILE": str(xml)}
    env["FATWOOD_TEST_FILES"] = json.dumps(tests)
    command = [sys.executable, str(folder / "pytest_main.py"), *arguments]
    return subprocess.call(command, cwd=folder / "tests", env=os.environ | env)


def _outcomes(xml: Path) -> list[dict[str, Any]]:
    return [
        {
            "test": f"{case.get('classname')}::{case.get('name')}",
            "gpu": case.find("properties/property[@name='gpu']") is not None,
            "outcome": next(
                (tag for tag in ("failure", "error", "skipped") if case.find(tag) is not None),
                "passed",
            ),
        }
        for case in (ElementTree.parse(xml).iter("testcase") if xml.exists() else ())
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument(
        "--report", type=Path, default=Path("report"), help="a folder for report.json and junit.xml"
    )
    parser.add_argument("--no-gpu", action="store_true", help="pass even if no GPU test ran")
    options, arguments = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as name, zipfile.ZipFile(sys.argv[0]) as bundle:
        facts = json.loads(bundle.read("bundle.json"))
        if platform.python_version_tuple()[:2] != tuple(facts["python"].split(".")):
            sys.exit(
                f"This bundle is for Python {facts['python']}, and this is "
                f"{platform.python_version()}."
            )
        import torch

        bundle.extractall(name)
        options.report.mkdir(parents=True, exist_ok=True)
        xml = options.report.absolute() / "junit.xml"
        xml.unlink(missing_ok=True)
        code = _run_pytest(Path(name), facts.pop("tests"), xml, arguments)

    tests = _outcomes(xml)
    on_gpu = sum(test["gpu"] and test["outcome"] != "skipped" for test in tests)
    report = {
        "passed": code == 0 and bool(on_gpu or options.no_gpu),
        "built_for": facts,
        "torch": str(torch.__version__),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        "gpu_tests_run": on_gpu,
        "counts": collections.Counter(test["outcome"] for test in tests),
        "tests": tests,
    }
    (options.report / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"{on_gpu} tests ran on a GPU. The report is in {options.report}.")
    if code == 0 and not report["passed"]:
        sys.exit(
            "FAILED: no GPU test ran. Check nvidia-smi, or pass --no-gpu for the CPU part alone."
        )
    return code


if __name__ == "__main__":
    sys.exit(main())
