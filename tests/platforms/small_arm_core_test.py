"""The core that examples/small_core builds for the quickstart, on Arm."""

from tests.platforms import quickstart
from tests.platforms.quickstart import ARM, built, run


def test_it_trains_the_quickstart(tmp_path):
    quickstart.assert_trained(run(ARM, built("small_train", ARM), cwd=quickstart.prepare(tmp_path)))


def test_it_is_at_most_600_kb():
    assert built("small_core", ARM).stat().st_size <= 600_000
