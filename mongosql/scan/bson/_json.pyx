# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Documents to and from Extended JSON. writes/encoding/extended_json.py defines the results."""

from cpython.conversion cimport PyOS_string_to_double
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_KIND, PyUnicode_READ
from libc.stdint cimport INT32_MIN, INT64_MAX
from libc.string cimport memset

include "_elements.pxi"
include "_numbers.pxi"
include "_text.pxi"

cdef enum:
    DECLINED = 0  # In place of a type: the text is invalid, or is left to Python.
    END = 0  # In place of a character.
    DEEPEST = 100
    WIDEST = 1000  # The search for a repeated key takes too long in a wider object.


def as_canonical(bytes document not None):
    """A line of canonical Extended JSON, or None if it might not read back as the document."""
    cdef Bytes out
    cdef Element e = Element(T_OBJECT, NULL, 0, <const uint8_t*><const char*>document, len(document))
    memset(&out, 0, sizeof(Bytes))
    out.canonical = True
    try:
        enlarge(&out, 3 * e.size)
        if as_json(&out, &e, 0) or out.has_dollar_key:
            return None
        put_char(&out, c'\n')
        return None if out.failed else out.data[: out.size]
    finally:
        free(out.data)


cdef class Parser:
    """Reads JSON objects as BSON. `other` gives the type byte and value of an unusual object."""

    cdef Bytes out
    cdef object other
    cdef str text
    cdef int kind
    cdef void* data
    cdef Py_ssize_t at, size
    cdef readonly bint has_wrappers  # Whether the last object named a BSON type anywhere.

    def __cinit__(self, other):
        self.other = other

    def __dealloc__(self):
        free(self.out.data)

    def parse(self, str text not None, Py_ssize_t at):
        """The document that starts there and its end, or None if Python must look at it."""
        self.text, self.kind, self.data = text, PyUnicode_KIND(text), PyUnicode_DATA(text)
        self.at, self.size = max(at, 0), len(text)
        self.out.size = self.out.failed = self.has_wrappers = 0
        if self.value(0) != T_OBJECT or self.out.failed:
            return None
        return self.out.data[: self.out.size], self.at

    cdef inline uint32_t peek(self) noexcept:
        return PyUnicode_READ(self.kind, self.data, self.at) if self.at < self.size else END

    cdef inline uint32_t after_space(self) noexcept:
        while self.peek() in (32, 9, 10, 13):
            self.at += 1
        return self.peek()

    cdef inline bint takes(self, const char* word) noexcept:
        """Moves past the word, if it comes next."""
        cdef Py_ssize_t start = self.at
        while word[0] and self.peek() == <uint32_t>word[0]:
            self.at += 1
            word += 1
        if word[0]:
            self.at = start
        return not word[0]

    cdef inline bint takes_token(self, const char* word) noexcept:
        self.after_space()
        return self.takes(word)

    cdef int value(self, int depth) except -1:
        """Writes the next value and returns its type."""
        cdef uint32_t first = self.after_space()
        cdef Py_ssize_t start = self.at
        cdef int64_t written = self.out.size
        cdef int tag
        if first == c'"':
            put(&self.out, "\0\0\0\0", 4)
            return T_STRING if self.string() and self.close(written, 4) else DECLINED
        if first == c'{' and (tag := self.wrapper()):
            self.has_wrappers = True
            return tag
        if first in (c'{', c'['):
            self.at, self.out.size = start, written
            return self.container(depth + 1) if depth < DEEPEST else DECLINED
        if self.takes("true") or self.takes("false"):
            put_char(&self.out, first == c't')
            return T_BOOL
        return T_NULL if self.takes("null") else self.number(0)

    cdef inline bint close(self, int64_t start, int uncounted) noexcept:
        """Ends a string or a container, and writes its length at its start."""
        put_char(&self.out, 0)
        cdef int32_t length = self.out.size - start - uncounted
        if not self.out.failed:
            memcpy(self.out.data + start, &length, 4)
        return not self.out.failed

    cdef int container(self, int depth) except -1:
        cdef Py_ssize_t start = self.at
        cdef int64_t written = self.out.size, element, count = 0
        cdef bint is_object = self.peek() == c'{', is_unusual = False
        cdef const char* end = <const char*>"}" if is_object else <const char*>"]"
        cdef uint64_t seen[16]  # A Bloom filter of the keys.
        cdef int tag
        memset(seen, 0, sizeof(seen))
        self.at += 1
        put(&self.out, "\0\0\0\0", 4)
        while not self.takes_token(end):
            if count and not self.takes(","):
                return DECLINED
            element = self.out.size
            put_char(&self.out, 0)
            if not is_object:
                put_integer(&self.out, count)
            elif self.after_space() != c'"' or not self.string() or not self.takes_token(":"):
                return DECLINED
            else:
                is_unusual = is_unusual or count > WIDEST or self.is_unusual(written, element, seen)
            put_char(&self.out, 0)
            if not (tag := self.value(depth)) or self.out.failed:
                return DECLINED
            self.out.data[element] = tag
            count += 1
        if not is_unusual:
            return (T_OBJECT if is_object else T_ARRAY) if self.close(written, 0) else DECLINED
        cdef bytes element_bytes = self.other(self.text[start : self.at])
        if not element_bytes:
            return DECLINED
        self.out.size = written
        put(&self.out, <const char*>element_bytes + 1, len(element_bytes) - 1)
        self.has_wrappers |= element_bytes[0] != T_OBJECT
        return element_bytes[0]

    cdef bint is_unusual(self, int64_t document, int64_t element, uint64_t* seen) noexcept:
        """Whether the key just written starts with $, holds a NUL or repeats an earlier one."""
        cdef const uint8_t* key = self.out.data + element + 1
        cdef const uint8_t* at = self.out.data + document + 4
        cdef int64_t size = self.out.size - element - 1, i
        cdef uint32_t mixed = 0
        cdef Element e
        if self.out.failed or (size and key[0] == c'$') or memchr(key, 0, size) != NULL:
            return True
        for i in range(size):
            mixed = mixed * 31 + key[i]
        cdef uint64_t flag = 1ULL << (mixed & 63)
        while seen[mixed >> 6 & 15] & flag and at < key - 1:
            if read_element(&e, at, key - 1):
                return True
            if e.key_size == size and memcmp(e.key, key, size) == 0:
                return True
            at = e.value + e.size
        seen[mixed >> 6 & 15] |= flag
        return False

    cdef bint string(self) noexcept:
        """Writes the UTF-8 of the string whose opening quote comes next."""
        cdef uint32_t point
        self.at += 1
        while (point := self.peek()) != c'"':
            self.at += 1
            if point < 32:
                return False
            if point == c'\\':
                point = self.escaped()
            if point < 0x80:
                put_char(&self.out, point)
            elif point > 0x10FFFF or 0xD800 <= point <= 0xDFFF:
                return False
            else:
                put_point(&self.out, point)
        self.at += 1
        return not self.out.failed

    cdef uint32_t escaped(self) noexcept:
        """The character that follows a backslash. Above 0x10FFFF if it is not valid."""
        cdef const char* letters = '"\\/bfnrt'
        cdef const char* meanings = '"\\/\b\f\n\r\t'
        cdef const char* found = <const char*>memchr(letters, self.peek(), 8)
        cdef uint32_t high, low
        if self.takes("u"):
            high = self.hex(4)
            if not (0xD800 <= high < 0xDC00 and self.takes("\\u")):
                return high
            low = self.hex(4)
            return 0x10000 + ((high & 0x3FF) << 10 | low & 0x3FF) if 0xDC00 <= low < 0xE000 else high
        if found == NULL or self.peek() > 127:
            return <uint32_t>-1
        self.at += 1
        return meanings[found - letters]

    cdef int32_t hex(self, int count) noexcept:
        """The value of so many hexadecimal digits, or -1."""
        cdef int32_t value = 0
        cdef uint32_t c
        for _ in range(count):
            c = self.peek()
            if not (c'0' <= c <= c'9' or c'a' <= c | 32 <= c'f'):
                return -1
            value = value * 16 + (c - c'0' if c <= c'9' else (c | 32) - c'a' + 10)
            self.at += 1
        return value

    cdef int64_t digits(self, int most) noexcept:
        """The value of up to so many decimal digits. It is -1 for none, or beyond 63 bits."""
        cdef Py_ssize_t start = self.at
        cdef uint64_t value = 0
        while c'0' <= self.peek() <= c'9' and self.at - start < most:
            value = value * 10 + (self.peek() - c'0')
            self.at += 1
        return <int64_t>value if start < self.at <= start + 19 and value <= <uint64_t>INT64_MAX else -1

    cdef int number(self, int wanted) except -1:
        """Writes a JSON number, in the wanted type if there is one."""
        cdef Py_ssize_t start = self.at, i
        cdef bint is_negative = self.takes("-"), is_whole = True
        cdef char spelled[64]
        cdef int64_t whole = 0
        cdef double fraction
        if not c'0' <= self.peek() <= c'9':
            return DECLINED
        if not self.takes("0"):
            whole = self.digits(sizeof(spelled))
        if self.takes("."):
            is_whole = False
            if not self.skips_digits():
                return DECLINED
        if self.takes("e") or self.takes("E"):
            is_whole = False
            self.takes("+") or self.takes("-")
            if not self.skips_digits():
                return DECLINED
        if is_whole and wanted != T_DOUBLE:
            if whole < 0:
                return DECLINED
            whole = -whole if is_negative else whole
            is_small = wanted != T_LONG and INT32_MIN <= whole <= INT32_MAX
            put(&self.out, &whole, 4 if is_small else 8)
            return T_INT if is_small else T_LONG
        if self.at - start >= <Py_ssize_t>sizeof(spelled):
            return DECLINED
        for i in range(start, self.at):
            spelled[i - start] = <uint32_t>PyUnicode_READ(self.kind, self.data, i)
        spelled[self.at - start] = 0
        fraction = PyOS_string_to_double(spelled, NULL, NULL)
        put(&self.out, &fraction, 8)
        return T_DOUBLE

    cdef bint skips_digits(self) noexcept:
        cdef Py_ssize_t start = self.at
        while c'0' <= self.peek() <= c'9':
            self.at += 1
        return self.at > start

    cdef int wrapper(self) except -1:
        """Writes the value of an object such as {"$oid": ...}, if it has one of the usual forms."""
        cdef int tag = DECLINED
        cdef int32_t byte
        if not (self.takes_token("{") and self.takes_token('"$')):
            return DECLINED
        if self.takes('date"') and self.takes_token(":"):
            if self.takes_token('"'):
                tag = T_DATE if self.moment() and self.takes('Z"') else DECLINED
            elif self.takes("{") and self.takes_token('"$') and self.wrapped_number() == T_LONG:
                tag = T_DATE if self.takes_token("}") else DECLINED
        elif self.takes('oid"') and self.takes_token(":") and self.takes_token('"'):
            for _ in range(12):
                if (byte := self.hex(2)) < 0:
                    return DECLINED
                put_char(&self.out, byte)
            tag = T_OBJECT_ID if self.takes('"') else DECLINED
        elif PyUnicode_READ(self.kind, self.data, self.at - 1) == c'$':
            tag = self.wrapped_number()
        return tag if self.takes_token("}") else DECLINED

    cdef int wrapped_number(self) except -1:
        cdef int wanted
        if self.takes('numberInt"'):
            wanted = T_INT
        elif self.takes('numberLong"'):
            wanted = T_LONG
        elif self.takes('numberDouble"'):
            wanted = T_DOUBLE
        else:
            return DECLINED
        is_valid = self.takes_token(":") and self.takes_token('"') and self.number(wanted) == wanted
        return wanted if is_valid and self.takes('"') else DECLINED

    cdef bint moment(self) noexcept:
        """Writes a time such as 2025-01-31T12:00:00.5 as milliseconds."""
        cdef const char* separators = "--T::"
        cdef int64_t part[6]
        cdef int64_t millis = 0
        cdef Py_ssize_t start
        cdef int i
        for i in range(6):
            start = self.at
            part[i] = self.digits(2 if i else 4)
            if self.at - start != (2 if i else 4) or (i < 5 and self.peek() != <uint32_t>separators[i]):
                return False
            self.at += i < 5
        if self.takes("."):
            start = self.at
            millis = self.digits(3)
            for _ in range(3 - (self.at - start)):
                millis *= 10
        cdef int64_t day = days_until(part[0], part[1]) + part[2] - 1
        if not (part[0] and 1 <= part[1] <= 12 and part[2] and day < days_until(part[0], part[1] + 1)):
            return False
        if part[3] > 23 or part[4] > 59 or part[5] > 59 or millis < 0:
            return False
        millis += (((day * 24 + part[3]) * 60 + part[4]) * 60 + part[5]) * 1000
        put(&self.out, &millis, 8)
        return True


cdef int64_t days_until(int64_t year, int64_t month) noexcept:
    """From 1970 to the first of a month up to 13. Years are counted from 1 March."""
    year -= month < 3
    month += 9 if month < 3 else -3
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


cdef void put_point(Bytes* out, uint32_t point) noexcept:
    """The UTF-8 of a character beyond ASCII."""
    cdef int following = 1 + (point >= 0x800) + (point >= 0x10000)
    put_char(out, (0xFF80 >> following) | point >> 6 * following)
    while following:
        following -= 1
        put_char(out, 0x80 | point >> 6 * following & 0x3F)
