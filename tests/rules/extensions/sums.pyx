cimport numpy
from tests.rules.extensions.steps cimport STEP

numpy.import_array()


def every_other(numpy.ndarray[double] values):
    return sum(values[i] for i in range(0, values.shape[0], STEP))


def divide(int left, int right):
    return left // right
