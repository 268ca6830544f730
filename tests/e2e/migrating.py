"""Migrates projects one after another into one folder, so that they share a Bazel server."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.e2e.own_build import migrated_compiles, own_build, wheel_contents
from tests.e2e.workspace import Workspace
from tools.fetch import lockfile, store
from tools.migrate.environment import Environment
from tools.migrate.workspace import DEFAULT_LOCK

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]


def migrate(folder, *options, env=None):
    """Runs the program of `bazel run //tools:migrate`, through the same launcher."""
    return subprocess.run(
        [os.path.abspath("tools/run_migrate"), "migrate", folder, *options],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        check=False,
    )


def git(folder, *arguments):
    return subprocess.check_output([*GIT, *arguments], cwd=folder, text=True)


class Bench:
    """Holds a project as it was, and a workspace with a clone of it as migrated."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.workspace = Workspace(folder, own_launcher=True)
        self.before, self.after = folder / "before", folder / "after"
        self._own = {}

    def start(self, files):
        """Begins another project, from a folder or a dict. It goes into `before`."""
        self._own = {}
        for folder in (self.before, self.after):
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(files, Path):
            shutil.copytree(files, self.before, copy_function=shutil.copyfile)
        else:
            for name, text in files.items():
                (self.before / name).parent.mkdir(parents=True, exist_ok=True)
                (self.before / name).write_bytes(text.encode())
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"], ["tag", "v1.2"]):
            git(self.before, *arguments)

    def migrate(self, *options, env=None):
        """Returns the report. The workspace gets only what git would then commit."""
        shutil.copytree(self.before, self.after, symlinks=True, dirs_exist_ok=True)
        result = migrate(self.after, *options, env=env)
        assert result.returncode == 0, result.stderr
        for path in self.workspace.root.iterdir():
            path.unlink() if path.is_symlink() or path.is_file() else shutil.rmtree(path)
        git(self.after, "add", ".")
        git(self.after, "checkout-index", "--all", f"--prefix={self.workspace.root}/")
        return result.stdout

    def own(self, archs):
        if archs not in self._own:
            self._own[archs] = own_build(self.before, self.environment, self.folder, archs)
        return self._own[archs]

    def compiles(self, archs=None):
        """Ours and the project's own."""
        assert self.own(archs)[1]
        return migrated_compiles(self.workspace, *device_options(archs)), self.own(archs)[1]

    def build_wheel(self, archs=None):
        found = self.workspace.run("build", *device_options(archs), "//:wheel").split()
        return self.workspace.root / [word for word in found if word.endswith(".whl")][-1]

    def wheels(self, archs=None):
        """The contents of ours and of the project's own."""
        return wheel_contents(self.build_wheel(archs)), wheel_contents(self.own(archs)[0])


def device_options(archs):
    return ["--config=cuda", f"--cuda_archs={archs}"] if archs else []


@contextlib.contextmanager
def bench(folder):
    with tempfile.TemporaryDirectory(dir=store.cache_folder()) as scratch:
        result = Bench(folder, Environment(lockfile.read(DEFAULT_LOCK), [], Path(scratch)))
        try:
            yield result
        finally:
            if (result.workspace.root / "MODULE.bazel").exists():
                result.workspace.run("clean", "--expunge")
