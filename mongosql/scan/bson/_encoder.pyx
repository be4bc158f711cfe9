# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Arrow columns as BSON documents. `document_builder` in writes/dml/new_rows.py defines the results."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT32_MAX, INT32_MIN
from libc.string cimport memcpy

import sys

include "_arrow.pxi"

if sys.byteorder != "little":
    raise ImportError("The compiled encoder writes numbers as they lie: little-endian.")

cdef enum:
    T_DOUBLE = 1, T_STRING = 2, T_BINARY = 5, T_BOOL = 8, T_DATE = 9, T_NULL = 10, T_INT = 16
    T_LONG = 18
    T_UUID = 20  # From here on, schema.BsonType has numbers of its own.

cdef const char* TYPE_BYTES = "\x05\x09\xff\x7f"  # Those of UUID, FAR_DATE, MIN_KEY and MAX_KEY.

cdef struct Field:
    Cells cells
    const char* key
    int64_t key_size  # With its closing NUL.
    bint omits_null
    bint is_long  # An integer is stored in 64 bits, however small.
    bint is_encoded  # Each value is a type byte and the BSON that follows the key.
    bint is_stored  # As the decoder gives STORED values: a NULL is a missing field.


def as_documents(list fields, int64_t rows, int64_t max_bytes):
    """Each field is an EncodedField. It raises OverflowError for a far date or a large document."""
    cdef Py_ssize_t width = len(fields), number
    cdef Field* own = <Field*>PyMem_Calloc(width + 1, sizeof(Field))
    cdef list documents = []
    cdef int64_t row, size
    cdef int32_t length
    cdef char* start
    try:
        if own == NULL:
            raise MemoryError()
        for number, field in enumerate(fields):
            open_cells(&own[number].cells, field.values, rows)
            key = <bytes?>field.key
            own[number].key, own[number].key_size = PyBytes_AS_STRING(key), len(key) + 1
            own[number].omits_null, own[number].is_long = field.omits_null, field.is_long
            own[number].is_encoded = field.is_encoded and own[number].cells.kind == BYTES
            own[number].is_stored = field.is_stored
        for row in range(rows):
            size = 5
            for number in range(width):
                size += put_element(&own[number], row, NULL)
            if size > max_bytes:
                raise OverflowError("A document is too large.")
            document = PyBytes_FromStringAndSize(NULL, size)
            start, length, size = PyBytes_AS_STRING(document), size, 4
            memcpy(start, &length, 4)
            for number in range(width):
                size += put_element(&own[number], row, start + size)
            start[size] = 0
            documents.append(document)
        return documents
    finally:
        PyMem_Free(own)


def untracked(wrap, list documents):
    """`wrap` of each document, hidden from the garbage collector. It must make no cycle."""
    cdef list wrapped = []
    for document in documents:
        made = wrap(document)
        if PyObject_IS_GC(made):
            PyObject_GC_UnTrack(<void*>made)
        wrapped.append(made)
    return wrapped


cdef inline int64_t put_element(const Field* field, int64_t row, char* out) except -1:
    """Returns the element's size, and writes it unless `out` is NULL."""
    cdef const Cells* cells = &field.cells
    cdef const int32_t* offsets = <const int32_t*>cells.values
    cdef int64_t at = cells.offset + row
    cdef int64_t head = 0, head_size = 0  # A number, or the length that comes before the body.
    cdef const uint8_t* body = NULL
    cdef int64_t body_size = 0
    cdef char tag
    if cells.validity != NULL and not bit(cells.validity, at):
        if field.omits_null or field.is_stored:
            return 0
        tag = T_NULL
    elif cells.kind == BOOLEAN:
        tag, head, head_size = T_BOOL, bit(cells.values, at), 1
    elif cells.kind == DOUBLE:
        tag, head, head_size = T_DOUBLE, (<const int64_t*>cells.values)[at], 8
    elif cells.kind == INTEGER:
        tag, head, head_size = T_LONG, (<const int64_t*>cells.values)[at], 8
        if INT32_MIN <= head <= INT32_MAX and not field.is_long:
            tag, head_size = T_INT, 4
    elif cells.kind == TIMESTAMP or cells.kind == DATE:
        tag, head, head_size = T_DATE, floor_divide(microseconds(cells, at), 1000), 8
    else:
        body, body_size = cells.data + offsets[at], offsets[at + 1] - offsets[at]
        if field.is_encoded:
            if body_size == 0:
                raise ValueError("An encoded value has no type byte.")
            tag, body, body_size = body[0], body + 1, body_size - 1
            if tag == T_NULL and field.omits_null:
                return 0
            if field.is_stored and T_UUID <= tag < T_UUID + 4:
                tag = TYPE_BYTES[tag - T_UUID]
        elif cells.kind == TEXT:
            tag, head, head_size = T_STRING, body_size + 1, 4
        else:
            tag, head, head_size = T_BINARY, body_size, 5  # The fifth byte is the subtype, 0.
    if out != NULL:
        out[0] = tag
        memcpy(out + 1, field.key, field.key_size)
        out += 1 + field.key_size
        memcpy(out, &head, head_size)
        if body_size:
            memcpy(out + head_size, body, body_size)
        if cells.kind == TEXT and tag == T_STRING:
            out[head_size + body_size] = 0
    return 1 + field.key_size + head_size + body_size + (cells.kind == TEXT and tag == T_STRING)
