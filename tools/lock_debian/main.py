"""Rewrites locks/debian.lock with the versions that its suite has today."""

import argparse
import datetime
from collections.abc import Sequence

from tools.errors import UserError
from tools.fetch import apt, debian_lock, store


def main(argv: Sequence[str]) -> int:
    argparse.ArgumentParser(prog="lock_debian", description=__doc__).parse_args(argv)
    lock = debian_lock.read()
    packages = apt.current(lock.suite, list(lock.packages))
    if missing := sorted(lock.packages.keys() - packages.keys()):
        raise UserError(
            f"Debian {lock.suite} has no {', '.join(missing)}. Name a suite that has in "
            f"{debian_lock.PATH.name}."
        )
    for name, locked in lock.packages.items():
        if packages[name] != locked:
            store.progress(f"{name}: {locked.version} -> {packages[name].version}")
    today = datetime.datetime.now(datetime.timezone.utc).date().isoformat()
    debian_lock.write(debian_lock.Lock(today, lock.suite, packages))
    return 0
