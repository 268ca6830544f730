"""What test_macros_test.py runs. One test fails on purpose."""

import pytest


@pytest.mark.parametrize("number", [1, 2])
def test_passes(number):
    assert number


def test_passes_too():
    assert __name__


def test_fails():
    pytest.fail("on purpose")


@pytest.mark.gpu(count=1000)
def test_needs_gpus():
    pytest.fail("should have been skipped")
