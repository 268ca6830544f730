"""The per-user store of unpacked packages, which all workspaces share."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.errors import UserError


def cache_folder() -> Path:
    """The folder that holds all that Fatwood caches. `tools/bazel` finds it the same way."""
    if explicit := os.environ.get("FATWOOD_CACHE"):
        return Path(explicit).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "fatwood"


def progress(message: str) -> None:
    print(f"fatwood: {message}", file=sys.stderr, flush=True)


def ensure(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Returns `folder`, first having `fill` make its contents if it does not exist.

    The folder appears by one rename, so it is whole or absent. The kernel drops the lock of a
    process that dies, and the next holder clears what that process left.
    """
    if folder.is_dir():
        return folder
    try:
        with locked(folder.with_name(f".{folder.name}.lock")):
            if not folder.is_dir():
                partial = folder.with_name(f".{folder.name}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    fill(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EACCES, errno.EROFS, errno.ENOTDIR):
            raise
        raise UserError(
            f"cannot write to {folder.parent}: {error.strerror}. "
            "Set FATWOOD_CACHE to a writable folder with 15 GB free."
        ) from error
    return folder


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes that name the same file waiting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def entry(name: str, *keys: str) -> Path:
    """Where the store keeps the thing called `name` that `keys` determine."""
    digest = hashlib.sha256("\n".join(keys).encode()).hexdigest()
    return cache_folder() / "store" / f"{name}-{digest[:20]}"


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as handle:
        while block := handle.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def verify(path: Path, sha256: str) -> None:
    if (found := sha256_of(path)) != sha256:
        raise UserError(
            f"wrong checksum for {path.name}: the lock has {sha256}, the download has "
            f"{found}. Check the mirror, or restore the lock."
        )


def link_file(source: str | Path, target: str | Path) -> None:
    """Gives `source` a second name, or copies it where a hard link is impossible."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(target)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy2(source, target, follow_symlinks=False)


def link_tree(source: Path, target: Path) -> None:
    """Merges the files of `source` into `target`."""
    target.mkdir(parents=True, exist_ok=True)
    for item in os.scandir(source):
        if item.is_dir(follow_symlinks=False):
            link_tree(Path(item.path), target / item.name)
        else:
            link_file(item.path, os.path.join(target, item.name))


def expose(folder: Path, repository: Path, prefer_hard_links: bool) -> None:
    """Gives a repository the contents of the `tree` in one of the store's folders.

    Symbolic links are the default, because each new hard link makes any other workspace that checks
    the file take it for changed. But Bazel looks at all that lies behind them on every build.
    """
    # A sandbox has its own /tmp, and links into the real one would dangle.
    if folder.resolve().is_relative_to("/tmp") or (
        prefer_hard_links and _can_link(folder, repository)
    ):
        link_tree(folder / "tree", repository)
    else:
        for item in (folder / "tree").iterdir():
            (repository / item.name).symlink_to(item)


def _can_link(source: Path, target: Path) -> bool:
    """Two mounts of one device cannot share a file, so only a trial tells."""
    try:
        with tempfile.NamedTemporaryFile(dir=source) as trial:
            os.link(trial.name, target / ".trial")
    except OSError:
        return False
    (target / ".trial").unlink()
    return True


def link_resolved(source: Path, target: Path) -> None:
    """Merges a file or folder into `target`, with what its symbolic links lead to.

    Files outside the store are copied: a new hard link would make them look changed to their owner.
    """
    if source.is_dir():
        for item in source.iterdir():
            link_resolved(item, target / item.name)
    elif source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if source.resolve().is_relative_to((cache_folder() / "store").resolve()):
            link_file(source.resolve(), target)
        else:
            shutil.copy(source, target)
