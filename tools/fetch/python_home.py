"""Gives an unpacked CPython what conda's installer would, in a form that suits any folder.

conda builds Python and OpenSSL for a placeholder, and its installer writes the real folder over
that. Here the two modules that depend on it work the folder out as they are imported, which also
holds in a virtual environment, in an image, and under `python -I -S`.
"""

from collections.abc import Sequence
from pathlib import Path

from tools.fetch import bytecode, conda
from tools.fetch.lockfile import Package

# Of 2,900 kinds of terminal, those that people use: every file is an input of every test.
_TERMINALS = r"alacritty|ansi|dumb|foot|linux|putty|rxvt|screen(?:\.xterm)?|tmux|vt100|vt220|xterm"
_PLACES = {
    r"include/python3\.\d\d/.*|share/zoneinfo/.*|ssl/cert\.pem": r"\g<0>",
    rf"share/terminfo/\w+/(?:{_TERMINALS})(?:-256color)?": r"\g<0>",
}

# zoneinfo's search path is among these.
_BUILD_VARIABLES = """

# Added by Fatwood.
import sys

build_time_vars = {
    name: value.replace(build_time_vars["prefix"], sys.base_prefix) if type(value) is str else value
    for name, value in build_time_vars.items()
}
"""

# Setting SSL_CERT_FILE would be shorter, and would take the machine's own roots from curl and git.
_ROOTS = """

# Added by Fatwood.
_LOCKED_ROOTS = os.path.join(sys.base_prefix, "ssl", "cert.pem")
_compiled_verify_paths = get_default_verify_paths


def get_default_verify_paths():
    paths = _compiled_verify_paths()._replace(openssl_cafile=_LOCKED_ROOTS)
    return paths if paths.openssl_cafile_env in os.environ else paths._replace(cafile=_LOCKED_ROOTS)


def _set_default_verify_paths(self):
    _SSLContext.set_default_verify_paths(self)
    if "SSL_CERT_FILE" not in os.environ:
        self.load_verify_locations(_LOCKED_ROOTS)


SSLContext.set_default_verify_paths = _set_default_verify_paths
"""

_ADDITIONS = {"_sysconfigdata*.py": _BUILD_VARIABLES, "ssl.py": _ROOTS}
RECIPE = repr((_PLACES, _ADDITIONS))  # Part of the store's keys.


def complete(packages: Sequence[Package], home: Path, compiler: Path) -> None:
    """`home` has the interpreter's bin/ and lib/. `compiler` makes bytecode for it."""
    conda.select(packages, _PLACES, home)
    for pattern, addition in _ADDITIONS.items():
        for module in sorted(home.glob(f"lib/python3.*/{pattern}")):
            text = module.read_bytes()
            module.unlink()  # It is a hard link to the package's own file.
            module.write_bytes(text + addition.encode())
            bytecode.compile_tree(compiler, home / "lib", only=module)
