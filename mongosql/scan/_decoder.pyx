# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""BSON to Arrow without the GIL. The twin of reference.py, which defines the results."""

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, fabs, isfinite, isinf, isnan, rint, signbit
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.stdlib cimport atoi, calloc, free, realloc, strtod
from libc.string cimport memchr, memcmp, memcpy, memset, strlen

import sys
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from mongosql.scan import elements, text
from mongosql.scan.layout import Decoded

if sys.byteorder != "little":
    raise ImportError("The compiled decoder reads BSON's numbers as they lie: little-endian.")

include "_elements.pxi"
include "_numbers.pxi"
include "_text.pxi"
include "_columns.pxi"
include "_values.pxi"


cdef struct Route:  # layout.Route
    uint8_t* key
    int64_t key_size
    int n_fields
    int* fields
    bint refuses_arrays
    uint32_t mask  # `deeper` is a hash table of mask + 1 places, or NULL.
    Route** deeper
    uint64_t visits  # How many documents have been walked under this route,
    uint64_t seen_in  # and in which of its parent's this key was last seen.
    Route* first  # The keys came in this order last time, so these are tried before hashing.
    Route* next


cdef inline uint32_t hash_key(const uint8_t* key, int64_t size) noexcept nogil:
    cdef uint32_t value = 2166136261U
    cdef int64_t i
    for i in range(size):
        value = (value ^ key[i]) * 16777619U
    return value


cdef inline Route* look_up(const Route* route, const Element* e) noexcept nogil:
    cdef uint32_t place = hash_key(e.key, e.key_size)
    cdef Route* step = route.deeper[place & route.mask]
    while step != NULL and (step.key_size != e.key_size or memcmp(step.key, e.key, e.key_size)):
        place += 1
        step = route.deeper[place & route.mask]
    return step


cdef int follow(
    Column* column, Route* route, const Element* document, int64_t* misfits
) noexcept nogil:
    """Send the values of a document to the fields of a STRUCT that the route names."""
    if not is_document(document.value, document.size):
        return BAD_LENGTH
    cdef const uint8_t* at = document.value + 4
    cdef const uint8_t* end = document.value + document.size - 1
    cdef Route** guess = &route.first
    cdef Route* step
    cdef Element e
    cdef int fault, i
    route.visits += 1
    while at < end:
        step = guess[0]
        if (
            step != NULL
            and end - at >= step.key_size + 2
            and memcmp(at + 1, step.key, step.key_size + 1) == 0
        ):
            e.tag, e.value = at[0], at + step.key_size + 2
            fault = measure(&e, end)
        else:
            fault = read_element(&e, at, end)
            step = NULL if fault else look_up(route, &e)
        if fault:
            return fault
        at = e.value + e.size
        if step == NULL or step.seen_in == route.visits:
            continue
        step.seen_in = route.visits
        guess[0] = step
        guess = &step.next
        for i in range(step.n_fields):
            fault = fault or append(&column.children[step.fields[i]], &e, misfits)
        if step.deeper != NULL:
            if e.tag == T_ARRAY and step.refuses_arrays:
                misfits[0] += 1
            elif e.tag in (T_OBJECT, T_ARRAY):
                fault = fault or follow(column, step, &e, misfits)
        if fault:
            return fault
    return 0


cdef int append_struct(Column* column, const Element* e, int64_t* misfits) noexcept nogil:
    cdef int fault = follow(column, column.route, e, misfits), i
    for i in range(column.n_children):
        if column.children[i].length == column.length:
            fault = fault or append_null(&column.children[i])
    return fault


cdef int append_entry(Column* entries, const Element* e, int64_t* misfits) noexcept nogil:
    cdef Column* keys = &entries.children[0]
    if not is_utf8(e.key, e.key_size):
        return BAD_UTF8
    put(&keys.data, e.key, e.key_size)
    if keys.data.failed or make_room(entries) or make_room(keys):
        return NO_MEMORY
    entries.length += 1
    keys.length += 1
    (<int32_t*>keys.values)[keys.length] = keys.data.size
    return append(&entries.children[1], e, misfits)


cdef int append_items(Column* column, const Element* container, int64_t* misfits) noexcept nogil:
    if not is_document(container.value, container.size):
        return BAD_LENGTH
    cdef const uint8_t* at = container.value + 4
    cdef const uint8_t* end = container.value + container.size - 1
    cdef Element e
    cdef int fault
    while at < end:
        fault = read_element(&e, at, end)
        if column.kind == K_LIST:
            fault = fault or append(column.children, &e, misfits)
        else:
            fault = fault or append_entry(column.children, &e, misfits)
        if fault:
            return fault
        at = e.value + e.size
    (<int32_t*>column.values)[column.length + 1] = column.children.length
    return 0


cdef inline int append_bytes(Column* column, const Element* e) noexcept nogil:
    cdef int fault = 0, start
    if column.kind == K_TEXT:
        fault = as_text(&column.data, e)
    elif column.kind == K_JSON:
        fault = as_json(&column.data, e, 0)
    else:
        start = binary_start(e)
        if start < 0:
            return start
        put(&column.data, e.value + start, e.size - start)
    (<int32_t*>column.values)[column.length + 1] = column.data.size
    return NO_MEMORY if column.data.failed else fault


cdef inline bint to_whole(const Element* e, int64_t* out) noexcept nogil:
    cdef Number n
    cdef uint64_t halves[2]
    cdef double value
    if e.tag == T_DOUBLE:
        value = read_double(e.value)
        if not (-9223372036854775808.0 <= value < 9223372036854775808.0 and value == rint(value)):
            return False
        out[0] = <int64_t>value
    elif e.tag == T_DECIMAL:
        read_number(&n, e)
        if not to_scaled(&n, 19, 0, halves) or halves[1] != 0 - (halves[0] >> 63):
            return False
        out[0] = <int64_t>halves[0]
    else:
        out[0] = read_integer(e)
    return True


cdef int append(Column* column, const Element* e, int64_t* misfits) noexcept nogil:
    cdef int64_t row = column.length
    cdef int64_t* whole
    cdef bint fits = True
    cdef int fault = 0
    cdef Number n
    if not column.holds >> e.tag & 1:
        misfits[0] += not column.skips >> e.tag & 1
        return append_null(column)
    if make_room(column):
        return NO_MEMORY
    if column.kind == K_INTEGER:
        whole = <int64_t*>column.values + row
        fits = to_whole(e, whole) and column.low <= whole[0] <= column.high
    elif column.kind == K_DOUBLE:
        if e.tag == T_DOUBLE:
            memcpy(column.values + row * 8, e.value, 8)
        elif e.tag == T_DECIMAL:
            read_number(&n, e)
            (<double*>column.values)[row] = to_double(&n)
        else:
            (<double*>column.values)[row] = <double>read_integer(e)
    elif column.kind == K_TIMESTAMP:
        (<int64_t*>column.values)[row] = read_int64(e.value) * 1000
    elif column.kind == K_BOOLEAN:
        if e.value[0] > 1:
            return BAD_BOOLEAN
        column.values[row >> 3] |= e.value[0] << (row & 7)
    elif column.kind == K_DECIMAL:
        read_number(&n, e)
        fits = to_scaled(&n, column.precision, column.scale, <uint64_t*>column.values + row * 2)
    elif column.kind == K_STRUCT:
        fault = append_struct(column, e, misfits)
    elif column.kind in (K_LIST, K_MAP):
        fault = append_items(column, e, misfits)
    else:
        fault = append_bytes(column, e)
    if not fits:
        misfits[0] += 1
        return append_null(column)
    column.length += 1
    return fault


cdef class Decoder:
    cdef Column root
    cdef list blocks
    cdef object schema
    cdef list types
    cdef int64_t max_rows
    cdef int max_culprits
    cdef Element* culprits

    def __cinit__(self, layout, int max_culprits):
        self.blocks = []
        self.types = [field.type for field in layout.root.type.fields]
        self.schema, self.max_rows, self.max_culprits = layout.schema, layout.max_rows, max_culprits
        self.culprits = <Element*>self.allocate(max_culprits * sizeof(Element))
        self.build_column(&self.root, layout.root)

    cdef void* allocate(self, size_t size) except NULL:
        """Zeroed memory that lives as long as the decoder."""
        cdef bytearray block = bytearray(size + 1)
        self.blocks.append(block)
        return <char*>block

    cdef Column* add_children(self, Column* column, int count) except NULL:
        column.children = <Column*>self.allocate(count * sizeof(Column))
        column.n_children = count
        return column.children

    cdef build_column(self, Column* column, node):
        cdef Column* entries
        cdef int index
        type = node.type
        column.kind, column.precision, column.scale = type.kind, type.precision, type.scale
        column.low, column.high = type.bounds
        for tag in type.holds:
            column.holds |= 1U << <int>tag
        for tag in (T_NULL, *type.skips):
            column.skips |= 1U << <int>tag
        if column.kind == K_MAP:
            entries = self.add_children(column, 1)
            entries.kind = K_STRUCT
            self.add_children(entries, 2).kind = K_TEXT
            self.build_column(&entries.children[1], node.children[0])
        elif column.kind in (K_STRUCT, K_LIST):
            self.add_children(column, len(node.children))
            for index, child in enumerate(node.children):
                self.build_column(&column.children[index], child)
        if column.kind == K_STRUCT:
            column.route = self.build_route(b"", node.route, True)

    cdef Route* build_route(self, bytes key, source, bint is_root) except NULL:
        cdef Route* route = <Route*>self.allocate(sizeof(Route))
        cdef Route* step
        cdef uint32_t place
        cdef int index
        route.key_size = len(key)
        route.key = <uint8_t*>self.allocate(len(key) + 1)
        memcpy(route.key, <const char*>key, len(key))
        route.n_fields = len(source.fields)
        route.fields = <int*>self.allocate(route.n_fields * sizeof(int))
        for index, field in enumerate(source.fields):
            route.fields[index] = field
        if source.deeper or is_root:
            route.refuses_arrays = source.refuses_arrays
            route.mask = (4 << int(len(source.deeper)).bit_length()) - 1
            route.deeper = <Route**>self.allocate((route.mask + 1) * sizeof(Route*))
        for inner_key, inner in source.deeper.items():
            step = self.build_route(inner_key, inner, False)
            place = hash_key(step.key, step.key_size)
            while route.deeper[place & route.mask] != NULL:
                place += 1
            route.deeper[place & route.mask] = step
        return route

    def decode(self, const uint8_t[::1] array not None):
        """Decode a BSON array of documents."""
        cdef int64_t position = 4
        if array.shape[0] < 5 or not is_document(&array[0], array.shape[0]):
            raise elements.corrupt(FAULTS[BAD_LENGTH])
        while position < array.shape[0] - 1:
            yield self.next_batch(&array[0], array.shape[0] - 1, &position)

    def rows(self, const uint8_t[::1] array not None):
        """The documents as tuples, or None if anything about them is amiss. No column is a MAP."""
        cdef const uint8_t* at = &array[0] + 4
        cdef const uint8_t* end = &array[0] + array.shape[0] - 1
        cdef int64_t misfits = 0, row
        cdef int column
        cdef Element e
        if array.shape[0] < 5 or not is_document(&array[0], array.shape[0]):
            return None
        try:
            while at < end:
                if read_element(&e, at, end) or e.tag != T_OBJECT:
                    return None
                if append(&self.root, &e, &misfits) or misfits:
                    return None
                at = e.value + e.size
            return [
                tuple([
                    python_value(&self.root.children[column], row, self.types[column])
                    for column in range(self.root.n_children)
                ])
                for row in range(self.root.length)
            ]
        except OverflowError:  # A date outside Python's calendar.
            return None
        finally:
            clear(&self.root)

    cdef next_batch(self, const uint8_t* array, int64_t end, int64_t* position):
        cdef ArrowArray exported
        cdef Element e
        cdef int64_t misfits = 0, before
        cdef int fault = 0, n_culprits = 0, i
        memset(&exported, 0, sizeof(ArrowArray))
        with nogil:
            while position[0] < end and self.root.length < self.max_rows:
                before = misfits
                fault = read_element(&e, array + position[0], array + end)
                if not fault:
                    fault = append(&self.root, &e, &misfits) if e.tag == T_OBJECT else NOT_A_DOCUMENT
                if fault:
                    break
                position[0] = e.value + e.size - array
                if misfits > before and n_culprits < self.max_culprits:
                    self.culprits[n_culprits] = e
                    n_culprits += 1
            fault = fault or hand_over(&self.root, &exported)
            clear(&self.root)
        try:
            if fault:
                raise MemoryError() if fault == NO_MEMORY else elements.corrupt(FAULTS[fault])
            batch = pa.RecordBatch._import_from_c(<uintptr_t>&exported, self.schema)
        finally:
            if exported.release != NULL:
                exported.release(&exported)
        culprits = [self.culprits[i].value[:self.culprits[i].size] for i in range(n_culprits)]
        return Decoded(batch, misfits, culprits)
