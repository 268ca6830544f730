"""Installs the locked Bazel, and writes the script that `tools/bazel` runs from then on."""

import os
import platform
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from tools.errors import UserError

if sys.version_info < (3, 10):  # noqa: UP036
    raise UserError(f"Python 3.10 or later is needed, and python3 is {platform.python_version()}.")

from tools.fetch import conda, digests, lockfile, store
from tools.launcher import modules

_THIRTY_YEARS = 30 * 365 * 24 * 3600


def _install(folder: Path, final: Path) -> None:
    use_debian = modules.from_debian()
    store.progress(f"installing Bazel in {final}")
    conda.merge(lockfile.read(conda.BOOTSTRAP_LOCK).conda_packages("bazel"), folder / "prefix")

    # conda's build of Bazel only works with the install base that it ships. Bazel takes that
    # for corrupt unless its files are dated at least nine years ahead.
    (install_base,) = folder.glob("prefix/share/bazel/install/*")
    future = time.time() + _THIRTY_YEARS
    for path in install_base.rglob("*"):
        os.utime(path, (future, future))

    cache = store.cache_folder()
    startup = [
        f"--server_javabase={final / 'prefix/lib/jvm'}",
        f"--install_base={final / install_base.relative_to(folder)}",
        f"--output_user_root={cache / 'output'}",
        "--host_jvm_args=--enable-native-access=ALL-UNNAMED",
        "--host_jvm_args=-DBAZEL_TRACK_SOURCE_DIRECTORIES=1",
        f"--unix_digest_hash_attribute_name={digests.ATTRIBUTE}",
    ]
    options = [f"--disk_cache={cache / 'actions'}"]
    notice = ""
    if use_debian:
        store.progress("fetching Bazel's modules from Debian")
        (folder / "modules").mkdir()
        overrides, notice = modules.install(folder / "modules", final / "modules")
        options += overrides

    # `common` is the weakest scope, so a `build` line in any other rc file overrides these.
    lines = [f"startup {shlex.quote(option)}" for option in startup]
    lines += [f"common {shlex.quote(option)}" for option in options]
    (folder / "bazelrc").write_text("\n".join(lines) + "\n")

    binary = shlex.quote(str(final / "prefix/bin/bazel-real"))
    rc_file = shlex.quote(f"--bazelrc={final / 'bazelrc'}")
    # On every run, since a module that is not the locked one may be why a later build fails.
    reminder = f"printf 'fatwood: %s\\n' {shlex.quote(notice)} >&2\n" if notice else ""
    (folder / "bazel").write_text(
        f"#!/bin/sh\n{reminder}"
        f'[ "$*" != --version ] || exec {binary} --version\n'
        f'exec {binary} {rc_file} "$@"\n'
    )
    (folder / "bazel").chmod(0o755)


def main(argv: Sequence[str]) -> int:
    modules.from_debian()
    (script,) = argv
    final = Path(script).absolute().parent
    store.ensure(final, lambda folder: _install(folder, final))
    return 0
