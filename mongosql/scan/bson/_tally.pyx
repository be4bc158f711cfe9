# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Counts the BSON types at each path of documents. It mirrors tally.py."""

from collections import Counter

include "_elements.pxi"

cdef enum:
    DEEPEST = 1000


cdef class Tally:
    cdef int64_t seen[T_MAX_KEY + 1]
    cdef readonly dict examples, members
    cdef public Tally items, values
    # The last document's order of keys, which is tried before a search among the members.
    cdef Tally first, following
    cdef bytes key

    def __cinit__(self):
        self.examples, self.members = {}, {}

    @property
    def counts(self):
        return Counter({tag: self.seen[<int>tag] for tag in self.examples})

    def count(self, const uint8_t[::1] array not None, child, name):
        cdef Element e
        if array.shape[0] < 5 or not is_document(&array[0], array.shape[0]):
            raise elements.corrupt(FAULTS[BAD_LENGTH])
        cdef const uint8_t* at = &array[0] + 4
        cdef const uint8_t* end = &array[0] + array.shape[0] - 1
        while at < end:
            at = after_element(&e, at, end)
            visit(self, &e, &e, child, name, 0)


cdef inline const uint8_t* after_element(Element* e, const uint8_t* at, const uint8_t* end) except NULL:
    cdef int fault = read_element(e, at, end)
    if fault:
        raise elements.corrupt(FAULTS[fault])
    return e.value + e.size


cdef int visit(Tally node, const Element* value, const Element* document, child, name, int depth) except -1:
    if not node.seen[value.tag]:
        node.examples[value.tag] = name(document.value[: document.size])
    node.seen[value.tag] += 1
    if value.tag not in (T_OBJECT, T_ARRAY):
        return 0
    if depth > DEEPEST or not is_document(value.value, value.size):
        raise elements.corrupt(FAULTS[TOO_DEEP if depth > DEEPEST else BAD_LENGTH])
    cdef const uint8_t* at = value.value + 4
    cdef const uint8_t* end = value.value + value.size - 1
    cdef Tally before = None, inner
    cdef Element e
    while at < end:
        at = after_element(&e, at, end)
        if value.tag == T_OBJECT:
            inner = member(node, before, &e, child)
            before = inner if inner.key is not None else before
        else:
            if node.items is None:
                node.items = Tally()
            inner = node.items
        visit(inner, &e, document, child, name, depth + 1)
    return 0


cdef inline Tally member(Tally node, Tally before, const Element* e, child):
    cdef Tally found = node.first if before is None else before.following
    if found is not None and len(found.key) == e.key_size:
        if memcmp(<const char*>found.key, e.key, e.key_size) == 0:
            return found
    key = e.key[: e.key_size]
    found = node.members.get(key)
    if found is None:
        return <Tally?>child(node, key)
    found.key = key
    if before is None:
        node.first = found
    else:
        before.following = found
    return found
