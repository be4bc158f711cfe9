# Decoded cells as Python objects. For a few rows this is much quicker than going through Arrow.

cdef object EPOCH = text.EPOCH


cdef object python_value(const Column* column, int64_t row, type):
    cdef const int32_t* offsets = <int32_t*>column.values
    cdef const int64_t* whole = <int64_t*>column.values
    cdef int64_t at
    if not column.validity[row >> 3] >> (row & 7) & 1:
        return None
    if column.kind == K_INTEGER:
        return whole[row]
    if column.kind == K_DOUBLE:
        return (<double*>column.values)[row]
    if column.kind == K_BOOLEAN:
        return <bint>(column.values[row >> 3] >> (row & 7) & 1)
    if column.kind == K_TIMESTAMP:
        utc = EPOCH + timedelta(0, 0, whole[row])
        if not type.is_instant:
            return utc
        zone = ZoneInfo(type.zone)
        return zone.fromutc(utc.replace(tzinfo=zone))
    if column.kind == K_DECIMAL:
        digits = (<object>whole[row * 2 + 1] << 64) + <uint64_t>whole[row * 2]
        return Decimal(f"{digits}E-{column.scale}")
    if column.kind == K_STRUCT:
        return {
            field.name: python_value(&column.children[at], row, field.type)
            for at, field in enumerate(type.fields)
        }
    if column.kind == K_LIST:
        return [
            python_value(column.children, at, type.element)
            for at in range(offsets[row], offsets[row + 1])
        ]
    data = column.data.data[offsets[row] : offsets[row + 1]] if column.data.data else b""
    return data if column.kind == K_BLOB else data.decode()
