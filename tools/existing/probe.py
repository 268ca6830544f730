"""Asks an interpreter where its torch is, without importing that."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools import platforms
from tools.errors import UserError

_PROBE = """
import importlib.util, json, sys, sysconfig
sys.path = [folder for folder in sys.path if folder]
specs = {name: importlib.util.find_spec(name) for name in ("torch", "pytest")}
print(json.dumps({
    "executable": sys.executable,
    "version": "%d.%d" % sys.version_info[:2],
    "ending": sysconfig.get_config_var("EXT_SUFFIX"),
    **{name: spec and spec.origin for name, spec in specs.items()},
}))
"""


@dataclass(frozen=True)
class Installation:
    executable: str
    version: str
    site_packages: Path  # The folder that has torch/.
    has_pytest: bool


def probe(python: str) -> Installation:
    try:
        output = subprocess.check_output([python, "-B", "-c", _PROBE], text=True, cwd="/")
        answer = json.loads(output.splitlines()[-1])
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError) as error:
        raise UserError(
            f"{python} does not run as a Python interpreter. Give torch.installed the name or "
            "the absolute path of one."
        ) from error
    executable, version = answer["executable"], answer["version"]
    if not answer["torch"]:
        raise UserError(f"{executable} has no torch. Install it, or name another interpreter.")
    if answer["ending"] != platforms.HOST.extension_ending(version):
        raise UserError(
            f"{executable} loads extensions named *{answer['ending']}. Use an ordinary CPython."
        )
    if set(executable) & set("\"'\\\n"):
        raise UserError(f"{executable!r} has a quote or a backslash. Reach it by another path.")
    return Installation(
        executable, version, Path(answer["torch"]).parents[1], bool(answer["pytest"])
    )
