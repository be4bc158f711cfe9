# One value written to the next row of a column that is no container. This file mirrors reference.scalar.
# Each function gives MISMATCH for a value that the column cannot hold exactly.

cdef inline int store(Column* column, const Element* e) noexcept nogil:
    cdef Number n
    if column.kind == K_INTEGER and e.tag in (T_INT, T_LONG):
        return store_integer(column, read_integer(e))
    if column.kind == K_DOUBLE:
        return store_double(column, e)
    if column.kind == K_TIMESTAMP:
        if column.epoch and e.tag not in (T_DATE, T_TIMESTAMP):
            return store_epoch(column, e)
        (<int64_t*>column.values)[column.length] = read_milliseconds(e) * 1000
        return 0
    if column.kind == K_BOOLEAN:
        return BAD_BOOLEAN if e.value[0] > 1 else store_boolean(column, e.value[0])
    if column.kind in (K_INTEGER, K_DECIMAL):
        read_exact(&n, e)
        return store_exact(column, &n)
    return store_bytes(column, e)


cdef int store_cast(Column* column, const Element* e) noexcept nogil:
    cdef bint strict = column.casts == CAST_SPELLINGS
    cdef int64_t millis
    cdef double units
    cdef uint8_t uuid[36]
    cdef Number n
    if column.kind == K_BOOLEAN and e.tag in (T_INT, T_LONG):
        return store_boolean(column, read_integer(e))
    if column.kind == K_TIMESTAMP and e.tag in (T_DATE, T_TIMESTAMP):
        return store(column, e)
    if e.tag != T_STRING:
        return MISMATCH
    cdef Text t = text_of(e, not strict)
    if column.kind == K_BOOLEAN:
        return store_boolean(column, parse_boolean(t, strict))
    if column.kind == K_DOUBLE:
        return 0 if parse_double(t, strict, <double*>column.values + column.length) else MISMATCH
    if column.kind == K_TIMESTAMP:
        if column.epoch and parse_double(t, strict, &units):
            return store_units(column, units)
        if not parse_moment(t, strict, &millis):
            return MISMATCH
        (<int64_t*>column.values)[column.length] = millis * 1000
        return 0
    if column.kind != K_TEXT:
        return store_exact(column, &n) if parse_number(t, strict, &n) else MISMATCH
    if not parse_uuid(t, strict, uuid):
        return MISMATCH
    put(&column.data, uuid, sizeof(uuid))
    return end_bytes(column, 0)


cdef int store_epoch(Column* column, const Element* e) noexcept nogil:
    cdef Number n
    if e.tag == T_DECIMAL:
        read_number(&n, e)
        return store_units(column, to_double(&n))
    return store_units(column, read_double(e.value) if e.tag == T_DOUBLE else read_integer(e))


cdef int store_units(Column* column, double units) noexcept nogil:
    cdef int64_t factor = column.epoch * 1000, whole
    if not FIRST_EPOCH <= units * column.epoch <= LAST_EPOCH:
        return MISMATCH
    whole = <int64_t>units
    (<int64_t*>column.values)[column.length] = whole * factor + <int64_t>rint((units - whole) * factor)
    return 0


cdef int store_legacy_uuid(Column* column, const Element* e) noexcept nogil:
    cdef uint8_t value[21]
    cdef Element standard = e[0]
    cdef int i
    for i in range(16):
        value[5 + i] = e.value[5 + column.uuid_order[i]]
    standard.tag, standard.value = T_UUID, value
    return end_bytes(column, as_text(&column.data, &standard))


cdef inline int store_boolean(Column* column, int64_t value) noexcept nogil:
    if value not in (0, 1):
        return MISMATCH
    column.values[column.length >> 3] |= value << (column.length & 7)
    return 0


cdef inline int store_integer(Column* column, int64_t value) noexcept nogil:
    (<int64_t*>column.values)[column.length] = value
    return 0 if column.low <= value <= column.high else MISMATCH


cdef inline int store_double(Column* column, const Element* e) noexcept nogil:
    cdef double* cell = <double*>column.values + column.length
    cdef int64_t whole
    cdef Number n
    if e.tag == T_DOUBLE:
        cell[0] = read_double(e.value)
    elif e.tag == T_DECIMAL:
        read_number(&n, e)
        cell[0] = to_double(&n)
    else:
        whole = read_integer(e)
        cell[0] = <double>whole
        if cell[0] >= 9223372036854775808.0 or <int64_t>cell[0] != whole:
            return MISMATCH
        return 0 if column.low <= whole <= column.high else MISMATCH
    return 0


cdef int store_exact(Column* column, Number* n) noexcept nogil:
    cdef uint64_t halves[2]
    if column.kind == K_DECIMAL:
        if not to_scaled(n, column.precision, column.scale, halves):
            return MISMATCH
        memcpy(column.values + column.length * 16, halves, 16)
        return 0
    if not to_scaled(n, 19, 0, halves) or halves[1] != 0 - (halves[0] >> 63):
        return MISMATCH
    return store_integer(column, <int64_t>halves[0])


cdef inline int store_bytes(Column* column, const Element* e) noexcept nogil:
    cdef int fault = 0, start
    if column.kind == K_TEXT:
        fault = as_text(&column.data, e)
    elif column.kind == K_JSON:
        fault = as_json(&column.data, e, 0)
    elif column.kind == K_STORED:
        put_char(&column.data, e.tag)
        put(&column.data, e.value, e.size)
    else:
        start = binary_start(e)
        if start < 0:
            return start
        put(&column.data, e.value + start, e.size - start)
    return end_bytes(column, fault)


cdef inline int end_bytes(Column* column, int fault) noexcept nogil:
    cdef int32_t* offsets = <int32_t*>column.values + column.length
    if fault:
        column.data.size = offsets[0]
    offsets[1] = column.data.size
    return NO_MEMORY if column.data.failed else fault
