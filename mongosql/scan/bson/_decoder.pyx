# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""BSON to Arrow without the GIL. It mirrors reference.py, which defines the results."""

from libc.stdint cimport uintptr_t
from libc.stdlib cimport calloc
from libc.string cimport memset

from datetime import timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa

from mongosql.scan.bson import casts
from mongosql.scan.bson.layout import DecodeResult
from mongosql.uuids import byte_order

cdef double FIRST_EPOCH = casts.FIRST_EPOCH
cdef double LAST_EPOCH = casts.LAST_EPOCH

include "_elements.pxi"
include "_numbers.pxi"
include "_text.pxi"
include "_casts.pxi"
include "_columns.pxi"
include "_scalars.pxi"
include "_values.pxi"


cdef struct Route:  # layout.KeyRoute
    uint8_t* key
    int64_t key_size
    int n_fields
    int* fields
    bint refuses_arrays
    bint open
    uint32_t mask  # `deeper` is a hash table of mask + 1 buckets, or NULL.
    Route** deeper
    uint64_t visits  # How many documents have been walked under this route.
    uint64_t seen_in  # The parent's value of `visits` when this key was last seen.
    # `first` and `next` give the last document's order of keys, which is tried before hashing.
    Route* first
    Route* next


cdef struct NewKey:
    const Route* route
    const uint8_t* key
    int64_t size


cdef struct Findings:  # The mismatches and unknown keys of one batch.
    int64_t mismatches
    int64_t nulled
    int64_t unknown  # Every occurrence of an unknown key, whereas `keys` has each only once.
    int n_keys
    int max_keys
    NewKey* keys


cdef void note_key(Findings* found, const Route* route, const Element* e) noexcept nogil:
    cdef NewKey* known
    cdef int i
    found.unknown += 1
    if found.n_keys == found.max_keys:
        return
    for i in range(found.n_keys):
        known = &found.keys[i]
        if known.route == route and known.size == e.key_size:
            if memcmp(known.key, e.key, e.key_size) == 0:
                return
    found.keys[found.n_keys] = NewKey(route, e.key, e.key_size)
    found.n_keys += 1


cdef inline int64_t total(const Findings* found) noexcept nogil:
    return found.mismatches + found.nulled + found.unknown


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
    Column* column, Route* route, const Element* document, Findings* found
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
        if step == NULL:
            if route.open:
                note_key(found, route, &e)
            continue
        if step.seen_in == route.visits:
            continue
        step.seen_in = route.visits
        guess[0] = step
        guess = &step.next
        for i in range(step.n_fields):
            fault = fault or append(&column.children[step.fields[i]], &e, found)
        if step.deeper != NULL:
            if e.tag == T_ARRAY and step.refuses_arrays:
                found.mismatches += 1
            elif e.tag in (T_OBJECT, T_ARRAY):
                fault = fault or follow(column, step, &e, found)
            elif step.open and step.n_fields == 0 and e.tag != T_NULL:
                e.key, e.key_size = step.key, step.key_size
                note_key(found, route, &e)
        if fault:
            return fault
    return 0


cdef int append_struct(Column* column, const Element* e, Findings* found) noexcept nogil:
    cdef int fault = follow(column, column.route, e, found) if e.tag == T_OBJECT else 0, i
    for i in range(column.route.n_fields):
        fault = fault or append(&column.children[column.route.fields[i]], e, found)
    for i in range(column.n_children):
        if column.children[i].length == column.length:
            fault = fault or append_null(&column.children[i])
    return fault


cdef int append_entry(Column* entries, const Element* e, Findings* found) noexcept nogil:
    cdef Column* keys = &entries.children[0]
    if put_plain(&keys.data, e.key, e.key_size) or keys.data.failed or make_room(entries) or make_room(keys):
        return NO_MEMORY
    entries.length += 1
    keys.length += 1
    (<int32_t*>keys.values)[keys.length] = keys.data.size
    return append(&entries.children[1], e, found)


cdef int append_items(Column* column, const Element* container, Findings* found) noexcept nogil:
    if not is_document(container.value, container.size):
        return BAD_LENGTH
    cdef const uint8_t* at = container.value + 4
    cdef const uint8_t* end = container.value + container.size - 1
    cdef Element e
    cdef int fault
    # Entries cannot be taken back, so a key that makes the whole MAP a mismatch is found first.
    while at < end and column.kind == K_MAP and column.data.errors == NULL:
        fault = read_element(&e, at, end)
        if fault or not is_utf8(e.key, e.key_size):
            return fault or BAD_UTF8
        at = e.value + e.size
    at = container.value + 4
    while at < end:
        fault = read_element(&e, at, end)
        if column.kind == K_LIST:
            fault = fault or append(column.children, &e, found)
        else:
            fault = fault or append_entry(column.children, &e, found)
        if fault:
            return fault
        at = e.value + e.size
    (<int32_t*>column.values)[column.length + 1] = column.children.length
    return 0


cdef int append(Column* column, const Element* e, Findings* found) noexcept nogil:
    cdef int fault
    if column.holds >> e.tag & 1:
        if make_room(column):
            return NO_MEMORY
        if column.kind == K_STRUCT:
            fault = append_struct(column, e, found)
        elif column.kind == K_LIST and e.tag != T_ARRAY:
            fault = append(column.children, e, found)
            (<int32_t*>column.values)[column.length + 1] = column.children.length
        elif column.kind in (K_LIST, K_MAP):
            fault = append_items(column, e, found)
        else:
            fault = store(column, e)
    elif column.reads_legacy_uuids and e.tag == T_BINARY and e.size == 21 and e.value[4] == 3:
        fault = make_room(column) or store_legacy_uuid(column, e)
    else:
        fault = (make_room(column) or store_cast(column, e)) if column.casts else MISMATCH
        if fault == MISMATCH and column.skips >> e.tag & 1:
            return append_null(column)
    if fault not in (MISMATCH, BAD_UTF8):
        column.length += 1
        return fault
    if column.nulls_of >> e.tag & 1:
        found.nulled += 1
    else:
        found.mismatches += 1
    return append_null(column)


cdef class Decoder:
    """Decodes BSON arrays of documents to Arrow batches, for one row layout."""

    cdef Column root
    cdef list blocks
    cdef object schema
    cdef list types
    cdef int64_t max_rows
    cdef int max_culprits
    cdef bint lists_irregular
    cdef Element* culprits
    cdef Element* novel
    cdef NewKey* new_keys
    cdef bytes text_errors

    def __cinit__(self, layout, int max_culprits, bint lists_irregular=False):
        self.blocks = []
        self.lists_irregular = lists_irregular
        self.types = [field.type for field in layout.root.type.fields]
        self.schema, self.max_rows, self.max_culprits = layout.schema, layout.max_rows, max_culprits
        self.culprits = <Element*>self.allocate(max_culprits * sizeof(Element))
        self.novel = <Element*>self.allocate(max_culprits * sizeof(Element))
        self.new_keys = <NewKey*>self.allocate((max_culprits + 1) * sizeof(NewKey))
        self.text_errors = layout.text_errors.encode()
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
        for tag in type.decoding.holds:
            column.holds |= 1U << <int>tag
        for tag in (T_NULL, *type.decoding.skips):
            column.skips |= 1U << <int>tag
        for tag in type.decoding.nulls:
            column.nulls_of |= 1U << <int>tag
        column.casts = type.decoding.casts
        column.epoch = type.decoding.epoch
        if type.decoding.legacy_uuids and T_UUID in type.decoding.holds:
            column.reads_legacy_uuids = True
            for index, place in enumerate(byte_order(type.decoding.legacy_uuids)):
                column.uuid_order[index] = place
        if self.text_errors != b"strict":
            column.data.errors = self.text_errors
        if column.kind == K_MAP:
            entries = self.add_children(column, 1)
            entries.kind = K_STRUCT
            self.add_children(entries, 2).kind = K_TEXT
            entries.children[0].data.errors = column.data.errors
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
        if source.deeper or source.open or is_root:
            route.refuses_arrays, route.open = source.refuses_arrays, source.open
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
        """The documents as tuples, or None if `decode` must handle them. MAP is not supported."""
        cdef const uint8_t* at = &array[0] + 4
        cdef const uint8_t* end = &array[0] + array.shape[0] - 1
        cdef Findings found = Findings(0, 0, 0, 0, 1, self.new_keys)
        cdef int64_t row
        cdef int column
        cdef Element e
        if array.shape[0] < 5 or not is_document(&array[0], array.shape[0]):
            return None
        try:
            while at < end:
                if read_element(&e, at, end) or e.tag != T_OBJECT:
                    return None
                if append(&self.root, &e, &found) or total(&found):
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
        cdef Findings found = Findings(0, 0, 0, 0, self.max_culprits, self.new_keys), before
        cdef int fault = 0, n_culprits = 0, n_novel = 0, i
        cdef dict irregular = {}
        memset(&exported, 0, sizeof(ArrowArray))
        with nogil:
            while position[0] < end and self.root.length < self.max_rows:
                before = found
                fault = read_element(&e, array + position[0], array + end)
                if not fault:
                    fault = append(&self.root, &e, &found) if e.tag == T_OBJECT else NOT_A_DOCUMENT
                if fault:
                    break
                position[0] = e.value + e.size - array
                if found.mismatches > before.mismatches and n_culprits < self.max_culprits:
                    self.culprits[n_culprits] = e
                    n_culprits += 1
                if found.n_keys > before.n_keys:
                    self.novel[n_novel] = e
                    n_novel += 1
                if self.lists_irregular and total(&found) > total(&before):
                    with gil:
                        irregular[self.root.length - 1] = e.value[:e.size]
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
        novel = [self.novel[i].value[:self.novel[i].size] for i in range(n_novel)]
        return DecodeResult(batch, found.mismatches, culprits, found.nulled, novel, irregular)


def by_key(list documents, bint are_arrays, int64_t enough):
    """Mirrors elements.by_key, with each type as its number."""
    cdef dict found = {}
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef Element e
    cdef int64_t alike
    cdef int fault, first
    cdef bytes document
    for document in documents:
        at = <const uint8_t*><const char*>document
        if not is_document(at, len(document)):
            raise elements.corrupt(FAULTS[BAD_LENGTH])
        at, end = at + 4, at + len(document) - 1
        alike, first = 0, 0
        while at < end:
            fault = read_element(&e, at, end)
            if fault:
                raise elements.corrupt(FAULTS[fault])
            at = e.value + e.size
            group = b"" if are_arrays else e.key[: e.key_size], e.tag
            values = found.get(group)
            if values is None:
                values = found[group] = []
            (<list>values).append(e.value[: e.size])
            first = first or e.tag
            is_alike = alike >= 0 and e.tag == first and first not in (T_OBJECT, T_ARRAY, T_NULL)
            alike = alike + 1 if is_alike or not are_arrays else -1
            if alike == enough:
                break
    return found
