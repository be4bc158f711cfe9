# Casts text to a column's type. This file mirrors casts.py, which has the grammars.

cdef enum:  # schema.Casts
    CAST_NONE, CAST_SPELLINGS, CAST_ALL

cdef int SURE_DIGITS = casts.SURE_DIGITS
cdef int MAX_PRECISION = casts.MAX_PRECISION
cdef int64_t EXACT_IN_DOUBLE = casts.EXACT_IN_DOUBLE

cdef struct Text:  # The part of a string that is not yet parsed.
    const uint8_t* at
    const uint8_t* end


cdef inline bint is_space(uint8_t c) noexcept nogil:
    return c == c' ' or c == c'\t' or c == c'\r' or c == c'\n'


cdef Text text_of(const Element* e, bint trimmed) noexcept nogil:
    cdef Text t
    t.at, t.end = e.value + 4, e.value + e.size - 1
    while trimmed and t.at < t.end and is_space(t.at[0]):
        t.at += 1
    while trimmed and t.at < t.end and is_space((t.end - 1)[0]):
        t.end -= 1
    return t


cdef inline bint take(Text* t, char wanted) noexcept nogil:
    if t.at == t.end or t.at[0] != wanted:
        return False
    t.at += 1
    return True


cdef inline bint sees_digit(const Text* t) noexcept nogil:
    return t.at < t.end and c'0' <= t.at[0] <= c'9'


cdef int take_digits(Text* t, int count) noexcept nogil:
    """Parse a fixed number of digits. Return -1 if they are not there."""
    cdef int value = 0, i
    for i in range(count):
        if not sees_digit(t):
            return -1
        value = value * 10 + t.at[0] - c'0'
        t.at += 1
    return value


cdef bint parse_number(Text t, bint strict, Number* n) noexcept nogil:
    cdef int before = 0, after = 0, exponent = 0, i
    cdef bint pointed = False, falling
    n.form, n.negative, n.count = FINITE, take(&t, c'-'), 0
    if not (strict or n.negative):
        take(&t, c'+')
    cdef const uint8_t* first = t.at
    while sees_digit(&t) or (not pointed and t.at < t.end and t.at[0] == c'.'):
        if t.at[0] == c'.':
            pointed = True
        else:
            before, after = before + (not pointed), after + pointed
            if n.count == MAX_PRECISION:
                return False
            if n.count or t.at[0] != c'0':
                n.digits[n.count] = t.at[0]
                n.count += 1
        t.at += 1
    if before + after == 0:
        return False
    if strict:
        if before == 0 or (before > 1 and first[0] == c'0') or (n.negative and n.count == 0):
            return False
        if pointed and (after == 0 or (t.at - 1)[0] == c'0'):
            return False
    elif take(&t, c'e') or take(&t, c'E'):
        falling = take(&t, c'-')
        if not falling:
            take(&t, c'+')
        if not sees_digit(&t):
            return False
        for i in range(4):
            if sees_digit(&t):
                exponent = exponent * 10 + take_digits(&t, 1)
        exponent = -exponent if falling else exponent
    n.exponent = exponent - after
    if n.count == 0:
        set_digits(n, 0)
    return t.at == t.end


cdef bint parse_double(Text t, bint strict, double* out) noexcept nogil:
    cdef Number n
    if not parse_number(t, strict, &n):
        return False
    out[0] = to_double(&n)
    if n.count > SURE_DIGITS and (strict or fabs(out[0]) >= EXACT_IN_DOUBLE):
        return False
    return not isinf(out[0])


cdef bint spells(Text t, const char* word, bint any_case) noexcept nogil:
    cdef int i
    if t.end - t.at != <int64_t>strlen(word):
        return False
    for i in range(t.end - t.at):
        if t.at[i] != word[i] and not (any_case and t.at[i] + 32 == word[i]):
            return False
    return True


cdef int parse_boolean(Text t, bint strict) noexcept nogil:
    """Return 1 for true, 0 for false, or -1 if the value is neither."""
    if spells(t, "true", not strict) or (not strict and spells(t, "1", False)):
        return 1
    if spells(t, "false", not strict) or (not strict and spells(t, "0", False)):
        return 0
    return -1


cdef bint parse_uuid(Text t, bint strict, uint8_t* out) noexcept nogil:
    cdef int i
    if t.end - t.at != 36:
        return False
    for i in range(36):
        out[i] = t.at[i] + 32 if c'A' <= t.at[i] <= c'F' and not strict else t.at[i]
        if out[i] != c'-' if i in (8, 13, 18, 23) else memchr(HEX, out[i], 16) == NULL:
            return False
    return True


cdef bint parse_day(Text* t, int64_t* days) noexcept nogil:
    """Days since 1970."""
    cdef int year = take_digits(t, 4)
    cdef int month = take_digits(t, 2) if take(t, c'-') else -1
    cdef int day = take_digits(t, 2) if take(t, c'-') else -1
    cdef bint leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int last = 28 + leap if month == 2 else 30 if month in (4, 6, 9, 11) else 31
    if year < 1 or not 1 <= month <= 12 or not 1 <= day <= last:
        return False
    year -= month < 3  # Counted from 1 March, as in put_moment.
    day += (153 * ((month + 9) % 12) + 2) // 5
    days[0] = year * 365 + year // 4 - year // 100 + year // 400 + day - 719469
    return True


cdef bint parse_moment(Text t, bint strict, int64_t* millis) noexcept nogil:
    cdef int hour, minute, second = 0, fraction = 0, digit, sign
    cdef int64_t places = 0
    if not parse_day(&t, millis):
        return False
    millis[0] *= 86400000
    if not (take(&t, c'T') or take(&t, c' ')):
        return t.at == t.end
    hour = take_digits(&t, 2)
    minute = take_digits(&t, 2) if take(&t, c':') else -1
    if take(&t, c':'):
        second = take_digits(&t, 2)
        if take(&t, c'.'):
            while sees_digit(&t):
                digit = take_digits(&t, 1)
                if places < 3:
                    fraction += digit * (100 if places == 0 else 10 if places == 1 else 1)
                elif strict and digit:
                    return False
                places += 1
            if places == 0 or (strict and places not in (3, 6)):
                return False
    elif strict:
        return False
    if not (0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return False
    millis[0] += ((hour * 60 + minute) * 60 + second) * 1000 + fraction
    if take(&t, c'Z') or strict:
        return t.at == t.end
    sign = 1 if take(&t, c'+') else -1 if take(&t, c'-') else 0
    if sign:
        hour = take_digits(&t, 2)
        minute = take_digits(&t, 2) if take(&t, c':') or t.at < t.end else 0
        if not (0 <= hour < 24 and 0 <= minute < 60):
            return False
        millis[0] -= sign * (hour * 60 + minute) * 60000
    return t.at == t.end
