from pathlib import Path

from tools.reference.main import render


def test_the_reference_is_up_to_date():
    message = "Run `tools/bazel run //tools:reference`."
    assert Path("docs/reference.md").read_text() == render(Path()), message
