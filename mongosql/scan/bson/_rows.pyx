# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Arrow columns as the Python values that DuckDB's own client gives."""

from cpython.datetime cimport date_new, datetime_new, import_datetime
from cpython.dict cimport PyDict_Copy
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

include "_arrow.pxi"

import_datetime()

cdef enum:
    MAX_SLOTS = 4096  # Recent values of a column, whose objects later rows share.
    SHORT = 24  # bytes
    BLOCK = 1024  # rows


def as_rows(list columns, int64_t rows, list zones):
    """Each column is an array of one of the types in KINDS, or a list of its values.

    A column whose entry in `zones` is not None has times in UTC, which are given in that zone.
    """
    cdef Py_ssize_t width = len(columns), slots = slots_for(rows), number
    cdef Cells* cells = <Cells*>PyMem_Calloc(width + 1, sizeof(Cells))
    cdef int64_t* sources = <int64_t*>PyMem_Calloc(width * slots + 1, sizeof(int64_t))
    cdef list recent = [None] * (width * slots), result = []
    cdef bint is_flat = True
    cdef int64_t row, start
    try:
        if cells == NULL or sources == NULL:
            raise MemoryError()
        for number, column in enumerate(columns):
            if type(column) is list and len(column) == rows:
                cells[number].kind, is_flat = OBJECT, False
            else:
                open_cells(&cells[number], column, rows)
        # A column at a time, in blocks whose tuples and recent values fit the processor's cache.
        for start in range(0, rows, BLOCK):
            for row in range(start, min(start + BLOCK, rows)):
                made = PyTuple_New(width)
                if width:  # The garbage collector must not see it half filled.
                    PyObject_GC_UnTrack(<void*>made)
                result.append(made)
            for number in range(width):
                column = columns[number]
                zone = zones[number]
                for row in range(start, min(start + BLOCK, rows)):
                    if cells[number].kind == OBJECT:
                        value = <object>PyList_GET_ITEM(column, row)
                    else:
                        value = cell(&cells[number], row, recent, sources, number * slots, slots - 1, zone)
                    Py_INCREF(value)
                    PyTuple_SET_ITEM(<object>PyList_GET_ITEM(result, row), number, value)
        # A tuple of scalars is in no cycle, which the garbage collector would find out slowly.
        for made in () if is_flat else result:
            PyObject_GC_Track(<void*>made)
        return result
    finally:
        PyMem_Free(cells)
        PyMem_Free(sources)


def as_values(array, zone):
    """The values of an array of one of the types in KINDS."""
    cdef int64_t rows = len(array), row
    cdef Py_ssize_t slots = slots_for(rows)
    cdef int64_t sources[MAX_SLOTS]
    cdef list recent = [None] * slots
    cdef Cells cells
    open_cells(&cells, array, rows)
    return [cell(&cells, row, recent, sources, 0, slots - 1, zone) for row in range(rows)]


def as_dicts(array, list names, list members):
    """The values of a struct array, given the list of values of each member."""
    cdef const uint8_t* validity = address(array.buffers()[0]) if array.null_count else NULL
    cdef int64_t rows = len(array), offset = array.offset, row
    cdef dict blank = dict.fromkeys(names), made
    cdef list result = [None] * rows
    cdef Py_ssize_t number
    if len(names) != len(members) or any([len(<list?>values) != rows for values in members]):
        raise ValueError("The members differ in length.")
    for row in range(rows):
        if validity == NULL or bit(validity, offset + row):
            result[row] = made = PyDict_Copy(blank)
            for number in range(len(names)):
                made[names[number]] = (<list>members[number])[row]
    return result


def as_lists(array, list items):
    """The values of a list array, given the items from its first offset to its last."""
    buffers = array.buffers()
    cdef const uint8_t* validity = address(buffers[0]) if array.null_count else NULL
    cdef int64_t rows = len(array), offset = array.offset, row
    cdef const int32_t* offsets = <const int32_t*>address(buffers[1]) + offset
    cdef list result = [None] * rows
    if not pa.types.is_list(array.type):
        raise ValueError("The offsets must have 32 bits.")
    for row in range(rows):
        if validity == NULL or bit(validity, offset + row):
            result[row] = items[offsets[row] - offsets[0] : offsets[row + 1] - offsets[0]]
    return result


cdef Py_ssize_t slots_for(int64_t rows) noexcept:
    cdef Py_ssize_t slots = 1
    while slots < rows and slots < MAX_SLOTS:
        slots *= 2
    return slots


cdef inline object cell(
    const Cells* cells,
    int64_t row,
    list recent,
    int64_t* sources,
    Py_ssize_t first,
    uint64_t mask,
    zone,
):
    """`sources` has the value of each of the `recent` objects, or for text its position."""
    cdef int64_t at = cells.offset + row, size, i, moment, bits
    cdef const int32_t* offsets = <const int32_t*>cells.values
    cdef const uint8_t* start
    cdef uint64_t mixed = 0
    cdef Py_ssize_t slot
    if cells.validity != NULL and not bit(cells.validity, at):
        return None
    if cells.kind == INTEGER or cells.kind == DOUBLE:
        bits = (<const int64_t*>cells.values)[at]
        slot = first + (<uint64_t>bits * 0x9E3779B97F4A7C15ULL >> 48 & mask)
        if recent[slot] is None or sources[slot] != bits:
            sources[slot] = bits
            if cells.kind == INTEGER:
                recent[slot] = bits
            else:
                recent[slot] = (<const double*>cells.values)[at]
        return recent[slot]
    if cells.kind == BOOLEAN:
        return bit(cells.values, at)
    if cells.kind == TIMESTAMP or cells.kind == DATE:
        moment = microseconds(cells, at)
        slot = first + (<uint64_t>(moment // DAY + moment % DAY) & mask)
        if recent[slot] is None or sources[slot] != moment:
            recent[slot], sources[slot] = as_time(moment, cells.kind, zone), moment
        return recent[slot]
    start, size = cells.data + offsets[at], offsets[at + 1] - offsets[at]
    if cells.kind == BYTES:
        return start[:size] if size else b""
    if size == 0:
        return ""
    if size > SHORT:
        return PyUnicode_DecodeUTF8(<const char*>start, size, NULL)
    for i in range(size):
        mixed = mixed * 31 + start[i]
    slot = first + (mixed & mask)
    i = sources[slot]
    if (
        recent[slot] is None
        or offsets[i + 1] - offsets[i] != size
        or memcmp(cells.data + offsets[i], start, size)
    ):
        recent[slot], sources[slot] = PyUnicode_DecodeUTF8(<const char*>start, size, NULL), at
    return recent[slot]


cdef object as_time(int64_t moment, Kind kind, zone):
    """Counts in years that begin on 1 March, so that a leap day is the last of its year."""
    cdef int64_t days = floor_divide(moment, DAY), time = moment - days * DAY
    cdef int64_t since_march = days + 719_468  # from the year 0
    cdef int64_t century = (4 * since_march + 3) // 146_097
    cdef int64_t in_century = (4 * since_march + 3) % 146_097 // 4
    cdef int64_t in_year = (4 * in_century + 3) % 1461 // 4
    cdef int year = 100 * century + (4 * in_century + 3) // 1461
    cdef int month = (5 * in_year + 2) // 153 + 3, day = (5 * in_year + 2) % 153 // 5 + 1
    cdef int second = time // 1_000_000
    if month > 12:
        year, month = year + 1, month - 12
    if kind == DATE:
        return date_new(year, month, day)
    utc = datetime_new(
        year, month, day, second // 3600, second // 60 % 60, second % 60, time % 1_000_000, zone
    )
    return utc if zone is None else zone.fromutc(utc)
