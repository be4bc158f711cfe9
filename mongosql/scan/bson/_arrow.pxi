# Reads the buffers of flat Arrow arrays.

from libc.stdint cimport int32_t, int64_t, uint8_t, uintptr_t

import pyarrow as pa

cdef extern from "Python.h":
    bint PyObject_IS_GC(object)
    void PyObject_GC_Track(void*)
    void PyObject_GC_UnTrack(void*)

cdef enum Kind:
    BOOLEAN, INTEGER, DOUBLE, TIMESTAMP, DATE, TEXT, BYTES, OBJECT

cdef struct Cells:
    Kind kind
    int64_t offset
    const uint8_t* validity  # NULL if no cell is null.
    const uint8_t* values  # The offsets, for TEXT and BYTES.
    const uint8_t* data

KINDS = {
    pa.bool_(): BOOLEAN,
    pa.int64(): INTEGER,
    pa.float64(): DOUBLE,
    pa.timestamp("us"): TIMESTAMP,
    pa.date32(): DATE,
    pa.string(): TEXT,
    pa.binary(): BYTES,
}

cdef int64_t DAY = 86_400_000_000  # microseconds
cdef int64_t FIRST_DAY = -719_162, LAST_DAY = 2_932_896  # of Python's years 1 and 9999


cdef inline const uint8_t* address(buffer):
    return <const uint8_t*><uintptr_t>(0 if buffer is None else buffer.address)


cdef int open_cells(Cells* cells, array, int64_t rows) except -1:
    """The array must outlive the cells."""
    if len(array) != rows:
        raise ValueError("The columns differ in length.")
    buffers = array.buffers()
    cells.kind, cells.offset = KINDS[array.type], array.offset
    cells.validity = address(buffers[0]) if array.null_count else NULL
    cells.values = address(buffers[1])
    cells.data = address(buffers[2]) if len(buffers) > 2 else NULL
    return 0


cdef inline bint bit(const uint8_t* bits, int64_t at) noexcept:
    return bits[at >> 3] >> (at & 7) & 1


cdef inline int64_t floor_divide(int64_t number, int64_t divisor) noexcept:
    return number // divisor - (number % divisor < 0)


cdef inline int64_t microseconds(const Cells* cells, int64_t at) except? -1:
    """A TIMESTAMP or DATE since 1970. It raises OverflowError outside Python's calendar."""
    cdef int64_t value, day
    if cells.kind == DATE:
        day = (<const int32_t*>cells.values)[at]
    else:
        value = (<const int64_t*>cells.values)[at]
        day = floor_divide(value, DAY)
    if not FIRST_DAY <= day <= LAST_DAY:
        raise OverflowError("A date is outside the years 1 to 9999.")
    return day * DAY if cells.kind == DATE else value
