"""Fills a Bazel repository from a lock, and prints the path of a JSON file of facts about it."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from tools.fetch import lockfile, store
from tools.fetch.kinds import FIXED_GROUPS, KINDS


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("lock", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--recipe", type=Path, nargs="*", default=[], help="code that shapes it")
    options = parser.parse_args(argv)
    lock = lockfile.read(options.lock)

    def fill(folder: Path) -> None:
        (folder / "tree").mkdir()
        facts = KINDS[options.kind](lock, folder / "tree", options.arguments)
        (folder / "facts.json").write_text(json.dumps(facts))

    # A change to the lock's optional groups leaves the other repositories as they are.
    groups = [lock.wheels.get(name) for name in (*FIXED_GROUPS, *options.arguments)]
    keys = [repr((lock.conda, groups, options.arguments))]
    keys += [path.read_text() for path in sorted(options.recipe)]
    folder = store.ensure(store.entry(f"repository-{options.kind}", *keys), fill)

    # Symbolic links, because each new hard link would make every other workspace's Bazel take the
    # file for changed. But a sandbox has its own /tmp, and links into the real one would dangle.
    if folder.resolve().is_relative_to("/tmp"):
        store.link_tree(folder / "tree", options.target)
    else:
        for item in (folder / "tree").iterdir():
            (options.target / item.name).symlink_to(item)
    print(folder / "facts.json")
    return 0
