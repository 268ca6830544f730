"""One short run on each other platform: the quickstart, on the core that was built for it."""

import os
from pathlib import Path

import pytest

from tests.platforms import quickstart
from tests.platforms.quickstart import ARM, WINDOWS, run


def program(name, platform):
    return Path(os.environ[f"{name}.{platform}"]).absolute()


@pytest.mark.parametrize("platform", [ARM, WINDOWS])
def test_files_pages_and_threads(platform, tmp_path):
    run(platform, program("system_test", platform), env={"TEST_TMPDIR": str(tmp_path)})


def test_training_starts_on_arm_and_ends_on_windows(tmp_path):
    folder = quickstart.prepare(tmp_path / "données 模型")
    output = run(ARM, program("train", ARM), "10", cwd=folder, env={"QEMU_CPU": "cortex-a53"})
    assert "Epoch 10: 9" in output
    quickstart.assert_trained(run(WINDOWS, program("train", WINDOWS), cwd=folder), resumed_at=10)
