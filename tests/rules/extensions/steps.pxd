cdef enum:
    STEP = 2
