# BSON values as text and as Extended JSON. This file mirrors text.py.

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport INT32_MAX
from libc.stdlib cimport free, realloc
from libc.string cimport memchr, strlen

from mongosql.scan.bson import text

cdef int MAX_DEPTH = text.MAX_DEPTH
cdef int64_t YEAR_1 = text.YEAR_1
cdef int64_t YEAR_10000 = text.YEAR_10000
cdef const char* HEX = "0123456789abcdef"
cdef const char* BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

cdef struct Bytes:
    uint8_t* data
    int64_t size
    int64_t capacity
    bint failed  # Set once an allocation fails, and looked at after each value.
    const char* errors  # Python's handler for text that is not UTF-8, or NULL to refuse such text.
    bint canonical  # JSON keeps the types of numbers.
    bint has_dollar_key  # Set once a document's own key starts with $.


cdef bint enlarge(Bytes* out, int64_t needed) noexcept nogil:
    cdef int64_t capacity = max(needed, out.capacity * 2, 256)
    cdef void* data = realloc(out.data, capacity) if needed <= INT32_MAX else NULL
    if data == NULL:
        out.failed = True
        return False
    out.data, out.capacity = <uint8_t*>data, min(capacity, INT32_MAX)
    return True


cdef inline void put(Bytes* out, const void* data, int64_t size) noexcept nogil:
    if size and (out.size + size <= out.capacity or enlarge(out, out.size + size)):
        memcpy(out.data + out.size, data, size)
        out.size += size


cdef inline void put_char(Bytes* out, char c) noexcept nogil:
    put(out, &c, 1)


cdef inline void put_text(Bytes* out, const char* words) noexcept nogil:
    put(out, words, strlen(words))


cdef inline void put_hex(Bytes* out, const uint8_t* data, int size) noexcept nogil:
    cdef char pairs[24]
    cdef int i
    for i in range(size):
        pairs[2 * i], pairs[2 * i + 1] = HEX[data[i] >> 4], HEX[data[i] & 15]
    put(out, pairs, 2 * size)


cdef void put_integer(Bytes* out, int64_t value) noexcept nogil:
    cdef Number n
    from_integer(&n, value)
    put_number(out, &n, False)


cdef void put_number(Bytes* out, const Number* n, bint as_double) noexcept nogil:
    """Write a double as Python does, and other numbers as the decimal specification does."""
    cdef char suffix[16]
    cdef int point, i
    if n.form == NOT_A_NUMBER:
        put_text(out, "NaN")
        return
    if n.negative:
        put_char(out, c'-')
    if n.form == INFINITE:
        put_text(out, "Infinity")
        return
    point = n.count + n.exponent
    if (point > 16 or point < -3) if as_double else (n.exponent > 0 or point < -5):
        put_char(out, n.digits[0])
        if n.count > 1:
            put_char(out, c'.')
            put(out, n.digits + 1, n.count - 1)
        if as_double:
            snprintf(suffix, sizeof(suffix), "e%+03d", point - 1)
        else:
            snprintf(suffix, sizeof(suffix), "E%+d", point - 1)
        put_text(out, suffix)
    elif point <= 0:
        put_text(out, "0.")
        for i in range(-point):
            put_char(out, c'0')
        put(out, n.digits, n.count)
    elif point < n.count:
        put(out, n.digits, point)
        put_char(out, c'.')
        put(out, n.digits + point, n.count - point)
    else:
        put(out, n.digits, n.count)
        for i in range(n.exponent):
            put_char(out, c'0')
        if as_double:
            put_text(out, ".0")


cdef void put_moment(Bytes* out, int64_t millis, char separator) noexcept nogil:
    """A moment in the years 1 to 9999, with its milliseconds unless they are zero."""
    cdef int64_t since = millis - YEAR_1
    cdef int in_day = since % 86400000
    # Counted from 1 March of the year 0, so that a leap day ends its year.
    cdef int day = since // 86400000 + 306
    cdef int year = (4 * day + 3) // 146097 * 100
    day = (4 * day + 3) % 146097 // 4
    year += (4 * day + 3) // 1461
    day = (4 * day + 3) % 1461 // 4
    cdef int month = (5 * day + 2) // 153
    day = (5 * day + 2) % 153 // 5 + 1
    cdef char moment[96]
    snprintf(
        moment, sizeof(moment), "%04d-%02d-%02d%c%02d:%02d:%02d.%03d",
        year + (month >= 10), (month + 2) % 12 + 1, day, separator,
        in_day // 3600000, in_day // 60000 % 60, in_day // 1000 % 60, in_day % 1000,
    )
    put(out, moment, 23 if in_day % 1000 else 19)


cdef void put_base64(Bytes* out, const uint8_t* data, int64_t size) noexcept nogil:
    cdef uint32_t group
    cdef int i
    while size > 0:
        group = data[0] << 16 | (data[1] << 8 if size > 1 else 0) | (data[2] if size > 2 else 0)
        for i in range(4):
            put_char(out, BASE64[group >> (18 - 6 * i) & 63] if i <= size else c'=')
        data += min(size, 3)
        size -= 3


cdef int put_repaired(
    Bytes* out, const uint8_t* data, int64_t size, bint quoted
) noexcept with gil:
    """Write invalid UTF-8 as Python's error handler repairs it."""
    cdef bytes valid
    try:
        valid = PyUnicode_DecodeUTF8(<const char*>data, size, out.errors).encode()
    except MemoryError:
        return NO_MEMORY
    return put_quoted(out, valid, len(valid)) if quoted else put_plain(out, valid, len(valid))


cdef inline int put_plain(Bytes* out, const uint8_t* data, int64_t size) noexcept nogil:
    if not is_utf8(data, size):
        return BAD_UTF8 if out.errors == NULL else put_repaired(out, data, size, False)
    put(out, data, size)
    return 0


cdef int put_quoted(Bytes* out, const uint8_t* data, int64_t size) noexcept nogil:
    cdef const char* controls = '"\\\b\f\n\r\t'
    cdef const char* letters = '"\\bfnrt'
    cdef const char* found
    cdef int64_t start = 0, i
    if not is_utf8(data, size):
        return BAD_UTF8 if out.errors == NULL else put_repaired(out, data, size, True)
    put_char(out, c'"')
    for i in range(size):
        if data[i] >= 0x20 and data[i] != c'"' and data[i] != c'\\':
            continue
        put(out, data + start, i - start)
        start = i + 1
        put_char(out, c'\\')
        found = <const char*>memchr(controls, data[i], 7)
        if found != NULL:
            put_char(out, letters[found - controls])
        else:
            put_text(out, "u00")
            put_hex(out, data + i, 1)
    put(out, data + start, size - start)
    put_char(out, c'"')
    return 0


cdef int put_string(Bytes* out, const uint8_t* value, int64_t size) noexcept nogil:
    return BAD_LENGTH if value[size - 1] else put_quoted(out, value + 4, size - 5)


cdef int as_text(Bytes* out, const Element* e) noexcept nogil:
    cdef Number n
    cdef int i
    if e.tag in (T_STRING, T_SYMBOL):
        return BAD_LENGTH if e.value[e.size - 1] else put_plain(out, e.value + 4, e.size - 5)
    if e.tag == T_OBJECT_ID:
        put_hex(out, e.value, 12)
    elif e.tag == T_UUID:
        for i in range(0, 16, 2):
            if 4 <= i <= 10:
                put_char(out, c'-')
            put_hex(out, e.value + 5 + i, 2)
    elif e.tag in (T_DOUBLE, T_DECIMAL):
        read_number(&n, e)
        put_number(out, &n, e.tag == T_DOUBLE)
    elif e.tag == T_DATE and YEAR_1 <= read_int64(e.value) < YEAR_10000:
        put_moment(out, read_int64(e.value), c' ')
        if read_int64(e.value) % 1000:
            put_text(out, "000")
    else:
        return as_json(out, e, 0)
    return 0


cdef int container_as_json(Bytes* out, const Element* container, int depth) noexcept nogil:
    cdef Element e
    cdef int fault
    if not is_document(container.value, container.size):
        return BAD_LENGTH
    cdef const uint8_t* at = container.value + 4
    cdef const uint8_t* end = container.value + container.size - 1
    put_char(out, c'{' if container.tag == T_OBJECT else c'[')
    while at < end:
        if at > container.value + 4:
            put_char(out, c',')
        fault = read_element(&e, at, end)
        if not fault and container.tag == T_OBJECT:
            out.has_dollar_key |= e.key[0] == c'$'
            fault = put_quoted(out, e.key, e.key_size)
            put_char(out, c':')
        fault = fault or as_json(out, &e, depth + 1)
        if fault:
            return fault
        at = e.value + e.size
    put_char(out, c'}' if container.tag == T_OBJECT else c']')
    return 0


cdef int as_json(Bytes* out, const Element* e, int depth) noexcept nogil:
    if depth > MAX_DEPTH:
        return TOO_DEEP
    if e.tag in (T_OBJECT, T_ARRAY):
        return container_as_json(out, e, depth)
    if e.tag == T_STRING:
        return put_string(out, e.value, e.size)
    if out.canonical and e.tag in (T_INT, T_LONG, T_DOUBLE):
        return as_wrapped(out, e, depth)
    if e.tag == T_DOUBLE and isfinite(read_double(e.value)):
        return as_text(out, e)
    if e.tag in (T_INT, T_LONG):
        put_integer(out, read_integer(e))
    elif e.tag == T_NULL:
        put_text(out, "null")
    elif e.tag == T_BOOL:
        if e.value[0] > 1:
            return BAD_BOOLEAN
        put_text(out, <const char*>"true" if e.value[0] else <const char*>"false")
    else:
        return as_wrapped(out, e, depth)
    return 0


cdef int as_wrapped(Bytes* out, const Element* e, int depth) noexcept nogil:
    """The types that JSON lacks, each as an object with a key that starts with $."""
    cdef int fault = 0, start
    cdef int64_t size
    cdef Element part
    if e.tag in (T_DOUBLE, T_DECIMAL, T_OBJECT_ID):
        if e.tag == T_DOUBLE:
            put_text(out, '{"$numberDouble":"')
        elif e.tag == T_DECIMAL:
            put_text(out, '{"$numberDecimal":"')
        else:
            put_text(out, '{"$oid":"')
        as_text(out, e)
        put_char(out, c'"')
    elif e.tag in (T_INT, T_LONG):
        put_text(out, <const char*>'{"$numberInt":"' if e.tag == T_INT else <const char*>'{"$numberLong":"')
        put_integer(out, read_integer(e))
        put_char(out, c'"')
    elif e.tag == T_DATE and 0 <= read_int64(e.value) < YEAR_10000 and not out.canonical:
        put_text(out, '{"$date":"')
        put_moment(out, read_int64(e.value), c'T')
        put_text(out, 'Z"')
    elif e.tag in (T_DATE, T_FAR_DATE):
        put_text(out, '{"$date":{"$numberLong":"')
        put_integer(out, read_int64(e.value))
        put_text(out, '"}')
    elif e.tag in (T_BINARY, T_UUID):
        start = binary_start(e)
        if start < 0:
            return start
        put_text(out, '{"$binary":{"base64":"')
        put_base64(out, e.value + start, e.size - start)
        put_text(out, '","subType":"')
        put_hex(out, e.value + 4, 1)
        put_text(out, '"}')
    elif e.tag == T_REGEX:
        size = strlen(<const char*>e.value)
        put_text(out, '{"$regularExpression":{"pattern":')
        fault = put_quoted(out, e.value, size)
        put_text(out, ',"options":')
        fault = fault or put_quoted(out, e.value + size + 1, e.size - size - 2)
        put_char(out, c'}')
    elif e.tag == T_DB_POINTER:
        put_text(out, '{"$dbPointer":{"$ref":')
        fault = put_string(out, e.value, e.size - 12)
        put_text(out, ',"$id":{"$oid":"')
        put_hex(out, e.value + e.size - 12, 12)
        put_text(out, '"}}')
    elif e.tag == T_SYMBOL:
        put_text(out, '{"$symbol":')
        fault = put_string(out, e.value, e.size)
    elif e.tag == T_CODE:
        put_text(out, '{"$code":')
        fault = put_string(out, e.value, e.size)
    elif e.tag == T_CODE_WITH_SCOPE:
        part.tag, part.value = T_STRING, e.value + 4
        put_text(out, '{"$code":')
        fault = measure(&part, e.value + e.size) or put_string(out, part.value, part.size)
        if fault:
            return fault
        put_text(out, ',"$scope":')
        part.tag, part.value, part.size = T_OBJECT, part.value + part.size, e.size - 4 - part.size
        fault = as_json(out, &part, depth + 1)
    elif e.tag == T_TIMESTAMP:
        put_text(out, '{"$timestamp":{"t":')
        put_integer(out, <uint32_t>read_int32(e.value + 4))
        put_text(out, ',"i":')
        put_integer(out, <uint32_t>read_int32(e.value))
        put_char(out, c'}')
    elif e.tag == T_UNDEFINED:
        put_text(out, '{"$undefined":true')
    elif e.tag == T_MIN_KEY:
        put_text(out, '{"$minKey":1')
    else:
        put_text(out, '{"$maxKey":1')
    put_char(out, c'}')
    return fault
