"""Records the checksums of the store's large files, where Bazel looks before it reads a file.

Otherwise each new Bazel server would hash the gigabytes of torch before its first action.
"""

import contextlib
import os
import stat
from pathlib import Path

from tools.fetch import store

ATTRIBUTE = "user.fatwood.sha256"
# Nobody edits a copy of such a file, which could have kept the attribute.
_LARGE = 1 << 20


def record(tree: Path) -> None:
    for folder, _, names in os.walk(tree):
        for path in (Path(folder, name) for name in names):
            status = path.lstat()
            # A file system without extended attributes is only slower.
            with contextlib.suppress(OSError):
                if status.st_size >= _LARGE and ATTRIBUTE not in os.listxattr(path):
                    digest = bytes.fromhex(store.sha256_of(path))
                    path.chmod(status.st_mode | stat.S_IWUSR)
                    try:
                        os.setxattr(path, ATTRIBUTE, digest)
                    finally:
                        path.chmod(status.st_mode & ~0o222)
