"""One short run on each other platform: the core's C tests, and the quickstart."""

import pytest

from tests.platforms import quickstart
from tests.platforms.quickstart import ARM, WINDOWS, built, run


@pytest.mark.parametrize("platform", [ARM, WINDOWS])
@pytest.mark.parametrize("name", ["profiler_test", "serving_test", "system_test", "training_test"])
def test_the_c_tests_pass(name, platform, tmp_path):
    run(platform, built(name, platform), env={"TEST_TMPDIR": str(tmp_path)})


def test_training_starts_on_arm_and_ends_on_windows(tmp_path):
    folder = quickstart.prepare(tmp_path / "données 模型")
    output = run(ARM, built("train", ARM), "10", cwd=folder, env={"QEMU_CPU": "cortex-a53"})
    assert "Epoch 10: 9" in output
    quickstart.assert_trained(run(WINDOWS, built("train", WINDOWS), cwd=folder), resumed_at=10)
