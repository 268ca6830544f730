import numpy

from tests.rules.extensions import sums


def test_it_has_numpy_its_declarations_and_its_directives():
    assert sums.__file__.endswith(".so")
    assert sums.every_other(numpy.arange(7.0)) == 12
    assert sums.divide(-7, 2) == -3  # As in C.
