"""What migration needs of git: the project's history in its copy, and no file left ignored."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path


def _git(folder: Path, *arguments: str, paths: Iterable[str] = ()) -> str:
    """What git prints, or nothing if it fails or is not installed."""
    if not shutil.which("git"):
        return ""
    result = subprocess.run(
        ["git", "--no-optional-locks", "-C", str(folder), *arguments],
        input=b"".join(os.fsencode(path) + b"\0" for path in paths),
        capture_output=True,
        check=False,
    )
    return "" if result.returncode else os.fsdecode(result.stdout).removesuffix("\n")


def borrow_history(original: Path, target: Path) -> Path:
    """Returns the place under `target` for a copy of the project.

    A worktree, a submodule or a subfolder has its history elsewhere, so `target` becomes a clone.
    """
    if (original / ".git").is_dir() or not _git(original, "ls-files"):
        return target
    top = _git(original, "rev-parse", "--show-toplevel")
    _git(target.parent, "clone", "--shared", "--no-checkout", "--", top, str(target))
    _git(target, "read-tree", "HEAD")
    return target / _git(original, "rev-parse", "--show-prefix")


def hide_differences(original: Path, target: Path) -> None:
    """Keeps what the copy in `target` lacks from counting as edits, which show in a version."""
    if (target / ".git").is_dir() and _git(original, "rev-parse", "HEAD"):
        listing = ["diff", "--name-only", "--no-relative", "-z", "HEAD"]
        edited, differing = (set(_git(side, *listing).split("\0")) for side in (original, target))
        command = ["update-index", "--assume-unchanged", "-z", "--stdin"]
        _git(target, *command, paths=differing - edited - {""})


def ignored(folder: Path, paths: Iterable[str], scratch: Path) -> dict[str, Path]:
    """Those of `paths` that `git add` would skip, each with the .gitignore that can undo that."""
    options = []
    if not _git(folder, "rev-parse", "--git-dir"):  # It may become a repository later.
        _git(scratch, "init", "--bare", "ignore.git")
        options = [f"--git-dir={scratch / 'ignore.git'}", f"--work-tree={folder}"]
    top = Path(_git(folder, *options, "rev-parse", "--show-toplevel"))
    fields = _git(folder, *options, "check-ignore", "-vz", "--stdin", paths=paths).split("\0")
    result = {}
    for source, _, pattern, path in zip(*[iter(fields)] * 4, strict=False):
        if not pattern.startswith("!"):
            own = (top / source).is_relative_to(folder) and Path(source).name == ".gitignore"
            result[path] = top / source if own else folder / ".gitignore"
    return result


def stop_ignoring(folder: Path, paths: Iterable[str], scratch: Path) -> list[str]:
    """Adds exceptions for those of `paths` that git ignores, and returns them."""
    found = sorted(ignored(folder, paths, scratch))
    for path in found:
        # git does not look inside an ignored folder, so those on the way come first.
        for step in [*reversed(Path(path).parents[:-1]), Path(path)]:
            for file in ignored(folder, [str(step)], scratch).values():
                name = os.path.relpath(folder / step, file.parent)
                name = re.sub(r"[][*?\\ ]", r"\\\g<0>", name)
                lines = f"!/{name}\n" if step == Path(path) else f"!/{name}/\n/{name}/*\n"
                before = file.read_bytes() if file.exists() else b""
                start = b"\n" if before and not before.endswith(b"\n") else b""
                file.write_bytes(before + start + os.fsencode(lines))
    return found
