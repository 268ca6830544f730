"""A wheel's METADATA, as `packaging` reads it back."""

import random

import pytest
from packaging.metadata import Metadata, parse_email

from tools.errors import UserError
from tools.package.metadata import core_metadata

OWN = {"distribution": "demo", "version": "1.0", "summary": "", "python": ">=3.11", "license": ""}
OWN |= {"requires": [], "extras": {}, "readme": ""}


def written(fields):
    return core_metadata("//:wheel", OWN | {"metadata": fields}, "torch==2.14.*")


def test_fields_are_added_replaced_and_left_out():
    fields = {
        "Classifier": ["A :: B", "C :: D"],
        "requires-python": [],
        "Metadata-Version": ["2.2"],
    }
    read = Metadata.from_email(written(fields))
    assert (read.classifiers, read.requires_python) == (["A :: B", "C :: D"], None)
    assert written(fields).startswith("Metadata-Version: 2.2\n")
    assert str(Metadata.from_email(written({})).requires_python) == ">=3.11"


@pytest.mark.parametrize("seed", range(30))
def test_a_value_never_becomes_another_field_or_the_description(seed):
    pieces = ["\n", "\r", "\r\n", "\x0c", " ", "é", "Requires-Dist: evil"]
    text = "x" + "".join(random.Random(seed).choices(pieces, k=8))
    read, unparsed = parse_email(written({"License": [text], "Author": ["Last"]}))
    assert (read["requires_dist"], read["author"], unparsed) == (["torch==2.14.*"], "Last", {})
    assert read["license"].split() == text.split()


@pytest.mark.parametrize(
    ("name", "message"), [("VERSION", "with the attribute version"), ("A: b\nC", "Name a field")]
)
def test_a_bad_field_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        written({name: ["1"]})
