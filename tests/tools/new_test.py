"""What `//tools:new` refuses."""

import os

import pytest

from tools.errors import UserError
from tools.new.main import main, package_name


@pytest.mark.parametrize("name", ["My-Ops", " my ops\r\n", "MY__OPS", "my.ops"])
def test_spellings_of_one_name(name):
    assert package_name(name) == "my_ops"


@pytest.mark.parametrize("name", ["", "3d", 'a"b', "é", "class", "torch", "json"])
def test_names_that_could_not_be_imported(name):
    with pytest.raises(UserError, match="--name"):
        package_name(name)


@pytest.mark.parametrize("present", ["README.md", "csrc"])
def test_nothing_is_written_if_anything_would_be_lost(tmp_path, present):
    (tmp_path / present).write_text("mine")
    with pytest.raises(UserError, match=f"{present} would be overwritten"):
        main([str(tmp_path), "--name=ops"])
    assert os.listdir(tmp_path) == [present]
