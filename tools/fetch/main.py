"""Fills a Bazel repository from a lock, and prints the path of a JSON file of facts about it."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from tools.fetch import apt_sources, cuda_compiler, digests, lockfile, store, support
from tools.fetch.kinds import FIXED_GROUPS, KINDS
from tools.platforms import HOST, PLATFORMS


def _read(options: argparse.Namespace) -> lockfile.Lock:
    platform = PLATFORMS[options.platform]
    if not options.python_version:
        return lockfile.read(options.lock, platform)
    if options.kind == "python":
        return support.python(options.python_version, platform)
    support.make_importable("parsers")
    from tools.fetch import requirements

    return requirements.as_lock(options.lock, options.python_version, platform)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("lock", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--platform", choices=PLATFORMS, default=HOST.name)
    parser.add_argument("--recipe", type=Path, nargs="*", default=[], help="code that shapes it")
    parser.add_argument("--python_version", help="given if the lock is a requirements file")
    parser.add_argument("--hard_links", action="store_true", help="where they are possible")
    options = parser.parse_args(argv)
    lock = cuda_compiler.borrow(_read(options))

    def fill(folder: Path) -> None:
        (folder / "tree").mkdir()
        facts = KINDS[options.kind](lock, folder / "tree", options.arguments)
        digests.record(folder / "tree")
        (folder / "facts.json").write_text(json.dumps(facts))

    # A change to the lock's optional groups leaves the other repositories as they are.
    groups = [lock.wheels.get(name) for name in (*FIXED_GROUPS, *options.arguments)]
    keys = [repr((options.platform, lock.conda, groups, options.arguments))]
    keys += [repr(apt_sources.mirrors())] if options.kind == "runner" else []
    keys += [path.read_text() for path in sorted(options.recipe)]
    folder = store.ensure(store.entry(f"repository-{options.kind}", *keys), fill)
    store.expose(folder, options.target, options.hard_links)
    print(folder / "facts.json")
    return 0
