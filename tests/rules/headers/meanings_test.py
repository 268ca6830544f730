import pytest
import torch

from tests.rules.headers import meanings


def test_a_macro_before_the_first_include_applies():
    with pytest.raises(RuntimeError, match="CHECK FAILED") as raised:
        meanings.check_without_message()
    assert "the secret" not in str(raised.value)


def test_gcc_builds_what_clang_cannot():
    assert meanings.last_of(3) == 3


def test_files_that_need_the_front_end_get_it():
    assert meanings.bias_size() == 5
    assert meanings.Linear(2, 3)(torch.ones(2)).shape == (3,)
