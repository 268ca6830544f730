cimport numpy
from tests.rules.extensions.steps cimport STEP

numpy.import_array()


def every_other(numpy.ndarray[double] values):
    cdef double total = 0
    for i in range(0, values.shape[0], STEP):
        total += values[i]
    return total


def divide(int left, int right):
    return left // right
