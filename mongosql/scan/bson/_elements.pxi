# Walk BSON elements, checking every length. This file mirrors elements.py.
# Functions return 0 or one of the negative faults, so that none of them needs the GIL.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

import sys

from mongosql.scan.bson import elements

if sys.byteorder != "little":
    raise ImportError("The compiled modules read BSON's numbers as they lie: little-endian.")

cdef enum:
    BAD_LENGTH = -1
    BAD_TYPE = -2
    BAD_UTF8 = -3  # The value is a type mismatch, and decoding goes on.
    BAD_BOOLEAN = -4
    TOO_DEEP = -5
    NOT_A_DOCUMENT = -6
    NO_MEMORY = -7
    MISMATCH = -8  # The value does not fit its column.

FAULTS = {
    BAD_LENGTH: "a length is wrong",
    BAD_TYPE: "a type is unknown",
    BAD_BOOLEAN: "a boolean is neither 0 nor 1",
    TOO_DEEP: "it is nested too deeply",
    NOT_A_DOCUMENT: "a batch holds something other than documents",
}

cdef enum:  # schema.BsonType
    T_DOUBLE = 1
    T_STRING, T_OBJECT, T_ARRAY, T_BINARY, T_UNDEFINED, T_OBJECT_ID, T_BOOL, T_DATE, T_NULL
    T_REGEX, T_DB_POINTER, T_CODE, T_SYMBOL, T_CODE_WITH_SCOPE, T_INT, T_TIMESTAMP, T_LONG
    T_DECIMAL, T_UUID, T_FAR_DATE, T_MIN_KEY, T_MAX_KEY

cdef int64_t EARLIEST_DATE = elements.EARLIEST_DATE
cdef int64_t LATEST_DATE = elements.LATEST_DATE

cdef struct Element:
    int tag
    const uint8_t* key
    int64_t key_size
    const uint8_t* value
    int64_t size


cdef inline int32_t read_int32(const uint8_t* at) noexcept nogil:
    cdef int32_t value
    memcpy(&value, at, 4)
    return value


cdef inline int64_t read_int64(const uint8_t* at) noexcept nogil:
    cdef int64_t value
    memcpy(&value, at, 8)
    return value


cdef inline double read_double(const uint8_t* at) noexcept nogil:
    cdef double value
    memcpy(&value, at, 8)
    return value


cdef inline int64_t read_integer(const Element* e) noexcept nogil:
    return read_int32(e.value) if e.tag == T_INT else read_int64(e.value)


cdef inline int64_t read_milliseconds(const Element* e) noexcept nogil:
    if e.tag == T_TIMESTAMP:
        return <int64_t><uint32_t>read_int32(e.value + 4) * 1000
    return read_int64(e.value)


cdef inline bint is_document(const uint8_t* start, int64_t size) noexcept nogil:
    return size >= 5 and read_int32(start) == size and start[size - 1] == 0


cdef inline const uint8_t* after_nul(const uint8_t* at, const uint8_t* end) noexcept nogil:
    while at < end:
        if at[0] == 0:
            return at + 1
        at += 1
    return NULL


cdef inline int64_t stated_size(
    const uint8_t* at, const uint8_t* end, int least, int extra
) noexcept nogil:
    if end - at < 4 or read_int32(at) < least:
        return BAD_LENGTH
    return <int64_t>read_int32(at) + extra


cdef inline int measure(Element* e, const uint8_t* end) noexcept nogil:
    """Given an element's type byte and the start of its value, find its size and its tag."""
    cdef int tag = e.tag
    cdef int64_t size
    cdef const uint8_t* stop
    if tag in (T_DOUBLE, T_DATE, T_TIMESTAMP, T_LONG):
        size = 8
    elif tag == T_INT:
        size = 4
    elif tag in (T_STRING, T_CODE, T_SYMBOL):
        size = stated_size(e.value, end, 1, 4)
    elif tag in (T_OBJECT, T_ARRAY):
        size = stated_size(e.value, end, 5, 0)
    elif tag == T_OBJECT_ID:
        size = 12
    elif tag == T_BOOL:
        size = 1
    elif tag in (T_NULL, T_UNDEFINED):
        size = 0
    elif tag == T_DECIMAL:
        size = 16
    elif tag == T_BINARY:
        size = stated_size(e.value, end, 0, 5)
    elif tag == T_DB_POINTER:
        size = stated_size(e.value, end, 1, 16)
    elif tag == T_CODE_WITH_SCOPE:
        size = stated_size(e.value, end, 14, 0)
    elif tag == T_REGEX:
        stop = after_nul(e.value, end)
        if stop != NULL:
            stop = after_nul(stop, end)
        size = BAD_LENGTH if stop == NULL else stop - e.value
    elif tag in (0xFF, 0x7F):
        size = 0
        e.tag = T_MIN_KEY if tag == 0xFF else T_MAX_KEY
    else:
        return BAD_TYPE
    if size < 0 or size > end - e.value:
        return BAD_LENGTH
    e.size = size
    if tag == T_DATE and not EARLIEST_DATE <= read_int64(e.value) <= LATEST_DATE:
        e.tag = T_FAR_DATE
    elif tag == T_BINARY and size == 21 and e.value[4] == 4:
        e.tag = T_UUID
    return 0


cdef inline int read_element(Element* e, const uint8_t* at, const uint8_t* end) noexcept nogil:
    e.tag = at[0]
    e.key = at + 1
    e.value = after_nul(e.key, end)
    if e.value == NULL:
        return BAD_LENGTH
    e.key_size = e.value - e.key - 1
    return measure(e, end)


cdef int binary_start(const Element* e) noexcept nogil:
    if e.value[4] != 2:
        return 5
    return 9 if e.size >= 9 and read_int32(e.value + 5) == e.size - 9 else BAD_LENGTH


cdef bint is_utf8(const uint8_t* at, int64_t size) noexcept nogil:
    cdef const uint8_t* end = at + size
    cdef int following, i
    cdef uint32_t point, least
    while at < end:
        if end - at >= 8 and not <uint64_t>read_int64(at) & 0x8080808080808080ULL:
            at += 8
            continue
        point = at[0]
        at += 1
        if point < 0x80:
            continue
        if 0xC0 <= point < 0xE0:
            following, least, point = 1, 0x80, point & 0x1F
        elif 0xE0 <= point < 0xF0:
            following, least, point = 2, 0x800, point & 0x0F
        elif 0xF0 <= point < 0xF8:
            following, least, point = 3, 0x10000, point & 0x07
        else:
            return False
        if end - at < following:
            return False
        for i in range(following):
            if at[i] & 0xC0 != 0x80:
                return False
            point = point << 6 | (at[i] & 0x3F)
        if point < least or point > 0x10FFFF or 0xD800 <= point <= 0xDFFF:
            return False
        at += following
    return True
