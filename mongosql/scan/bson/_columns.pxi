# Growing Arrow arrays, and their hand-over through Arrow's C data interface.
# The buffers are plain malloc memory, so whichever thread drops a batch last needs no GIL.

cdef enum:  # schema.Kind
    K_BOOLEAN, K_INTEGER, K_DOUBLE, K_DECIMAL, K_TIMESTAMP, K_TEXT, K_BLOB, K_JSON, K_STRUCT
    K_LIST, K_MAP, K_STORED

cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept nogil
    void* private_data

cdef struct Route

cdef struct Column:
    int kind
    uint32_t holds
    uint32_t skips
    uint32_t nulls_of  # Type.nulls
    int casts
    int64_t epoch
    bint reads_legacy_uuids
    uint8_t uuid_order[16]  # uuids.byte_order
    int precision
    int scale
    int64_t low
    int64_t high
    int n_children
    Column* children
    Route* route
    int64_t length
    int64_t nulls
    int64_t capacity
    int64_t expected  # The last batch's length, which saves most of the regrowing.
    uint8_t* validity
    uint8_t* values  # Or offsets, for text and for lists.
    Bytes data


cdef inline bint has_offsets(const Column* column) noexcept nogil:
    return column.kind >= K_TEXT and column.kind != K_STRUCT


cdef int grow(Column* column) noexcept nogil:
    cdef int64_t old = column.capacity
    cdef int64_t capacity = max(old * 2, (column.expected + 71) // 64 * 64)
    cdef int64_t size = capacity * 8
    if column.kind == K_DECIMAL:
        size = capacity * 16
    elif column.kind in (K_BOOLEAN, K_STRUCT):
        size = capacity // 8
    elif has_offsets(column):
        size = (capacity + 1) * 4
    cdef uint8_t* validity = <uint8_t*>realloc(column.validity, capacity // 8)
    if validity == NULL:
        return NO_MEMORY
    column.validity = validity
    cdef uint8_t* values = <uint8_t*>realloc(column.values, size)
    if values == NULL:
        return NO_MEMORY
    column.values, column.capacity = values, capacity
    memset(validity + old // 8, 0xFF, (capacity - old) // 8)
    if column.kind == K_BOOLEAN:
        memset(values + old // 8, 0, (capacity - old) // 8)
    elif old == 0 and has_offsets(column):
        (<int32_t*>values)[0] = 0
    return 0


cdef inline int make_room(Column* column) noexcept nogil:
    return grow(column) if column.length == column.capacity else 0


cdef int append_null(Column* column) noexcept nogil:
    cdef int64_t row = column.length
    cdef int i
    if make_room(column):
        return NO_MEMORY
    column.validity[row >> 3] &= ~(1 << (row & 7))
    column.nulls += 1
    column.length += 1
    if column.kind == K_STRUCT:
        for i in range(column.n_children):
            if append_null(&column.children[i]):
                return NO_MEMORY
    elif has_offsets(column):
        (<int32_t*>column.values)[row + 1] = (<int32_t*>column.values)[row]
    elif column.kind == K_DECIMAL:
        memset(column.values + row * 16, 0, 16)
    elif column.kind != K_BOOLEAN:
        memset(column.values + row * 8, 0, 8)
    return 0


cdef void clear(Column* column) noexcept nogil:
    cdef int i
    free(column.validity)
    free(column.values)
    free(column.data.data)
    column.validity = column.values = NULL
    column.length = column.nulls = column.capacity = 0
    column.data.data = NULL
    column.data.size = column.data.capacity = column.data.failed = 0
    for i in range(column.n_children):
        clear(&column.children[i])


cdef void release(ArrowArray* array) noexcept nogil:
    cdef int i
    for i in range(array.n_children):
        if array.children[i].release != NULL:
            array.children[i].release(array.children[i])
    for i in range(array.n_buffers):
        free(array.buffers[i])
    free(array.private_data)
    array.release = NULL


cdef int hand_over(Column* column, ArrowArray* array) noexcept nogil:
    """Move the column's buffers into a zeroed array, which must be released even on failure."""
    cdef int count = column.n_children, i
    cdef void* shrunk
    if column.capacity == 0 and grow(column):
        return NO_MEMORY
    # One block: three buffer pointers, the pointers to the children, then the children.
    cdef void** block = <void**>calloc(1, (3 + count) * sizeof(void*) + count * sizeof(ArrowArray))
    if block == NULL:
        return NO_MEMORY
    array.release, array.private_data = release, block
    array.length, array.null_count = column.length, column.nulls
    array.buffers, array.children, array.n_children = block, <ArrowArray**>(block + 3), count
    for i in range(count):
        array.children[i] = <ArrowArray*>(block + 3 + count) + i
    array.n_buffers = 1 if column.kind == K_STRUCT else 2
    array.n_buffers += K_TEXT <= column.kind <= K_JSON or column.kind == K_STORED
    if column.nulls:
        block[0], column.validity = column.validity, NULL
    if array.n_buffers > 1:
        block[1], column.values = column.values, NULL
    if array.n_buffers > 2:
        shrunk = realloc(column.data.data, column.data.size + 1)
        if shrunk == NULL:
            return NO_MEMORY
        block[2], column.data.data = shrunk, NULL
    column.expected = column.length
    for i in range(count):
        if hand_over(&column.children[i], array.children[i]):
            return NO_MEMORY
    return 0
