# BSON numbers as decimal digits, from which both text and exact DECIMALs are made.

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, NAN, fabs, isfinite, isinf, isnan, rint, signbit
from libc.stdio cimport snprintf
from libc.stdlib cimport atoi, strtod

cdef enum:
    FINITE, INFINITE, NOT_A_NUMBER

cdef struct Number:  # digits * 10 ** exponent, without leading zeros
    int form
    bint negative
    int count
    int exponent
    char digits[48]


cdef void set_digits(Number* n, uint64_t value) noexcept nogil:
    cdef char reversed_digits[20]
    cdef int count = 0, i
    while value or count == 0:
        reversed_digits[count] = c'0' + value % 10
        value //= 10
        count += 1
    for i in range(count):
        n.digits[i] = reversed_digits[count - 1 - i]
    n.count = count


cdef void drop_trailing_zeros(Number* n) noexcept nogil:
    while n.count > 1 and n.digits[n.count - 1] == c'0':
        n.count -= 1
        n.exponent += 1


cdef double magnitude(const Number* n) noexcept nogil:
    # Written without a decimal point, which strtod would read by the locale.
    cdef char text[64]
    memcpy(text, n.digits, n.count)
    snprintf(text + n.count, 16, "e%d", n.exponent)
    return strtod(text, NULL)


cdef void from_integer(Number* n, int64_t value) noexcept nogil:
    n.form, n.negative, n.exponent = FINITE, value < 0, 0
    set_digits(n, 0 - <uint64_t>value if value < 0 else <uint64_t>value)


cdef void from_double(Number* n, double value) noexcept nogil:
    """The shortest digits that identify the value. Python's own routine needs the GIL."""
    cdef double power = 1, scaled
    cdef int places, count, i
    cdef char text[48]
    n.form = NOT_A_NUMBER if isnan(value) else INFINITE if isinf(value) else FINITE
    n.negative, n.exponent = signbit(value) != 0, 0
    if n.form != FINITE:
        return
    value = fabs(value)
    for places in range(7):  # Most stored doubles are short decimals.
        scaled = rint(value * power)
        if scaled < 1e15 and scaled / power == value:
            set_digits(n, <uint64_t>scaled)
            n.exponent = -places
            drop_trailing_zeros(n)
            return
        power *= 10
    for count in range(1 if value < DBL_MIN else 15, 18):
        snprintf(text, sizeof(text), "%.*e", count - 1, value)
        n.count = i = 0
        while text[i] != c'e':
            if c'0' <= text[i] <= c'9':
                n.digits[n.count] = text[i]
                n.count += 1
            i += 1
        n.exponent = atoi(text + i + 1) - count + 1
        if magnitude(n) == value:
            break
        # A power of two has twice the room above it, so the next digits up may identify it.
        if count == 16 and n.digits[15] != c'9':
            n.digits[15] += 1
            if magnitude(n) == value:
                break
    drop_trailing_zeros(n)


cdef void from_decimal128(Number* n, const uint8_t* at) noexcept nogil:
    cdef uint64_t low = read_int64(at), high = read_int64(at + 8), rest
    cdef uint32_t limbs[4]
    cdef char text[40]
    cdef int start = 40, i
    n.form, n.negative = FINITE, high >> 63
    if (high >> 59) & 0xF == 0xF:
        n.form = NOT_A_NUMBER if (high >> 58) & 1 else INFINITE
        return
    if (high >> 61) & 3 == 3:
        n.exponent = <int>((high >> 47) & 0x3FFF) - 6176
        set_digits(n, 0)
        return
    n.exponent = <int>((high >> 49) & 0x3FFF) - 6176
    high &= (1ULL << 49) - 1
    if high == 0:
        set_digits(n, low)
        return
    limbs[0], limbs[1], limbs[2], limbs[3] = high >> 32, <uint32_t>high, low >> 32, <uint32_t>low
    while limbs[0] or limbs[1] or limbs[2] or limbs[3]:
        rest = 0
        for i in range(4):
            rest = rest << 32 | limbs[i]
            limbs[i] = rest // 10
            rest %= 10
        start -= 1
        text[start] = c'0' + rest
    n.count = 40 - start
    memcpy(n.digits, text + start, n.count)
    if n.count > 34:
        set_digits(n, 0)


cdef void read_number(Number* n, const Element* e) noexcept nogil:
    if e.tag == T_DOUBLE:
        from_double(n, read_double(e.value))
    elif e.tag == T_DECIMAL:
        from_decimal128(n, e.value)
    else:
        from_integer(n, read_integer(e))


cdef void read_exact(Number* n, const Element* e) noexcept nogil:
    """As elements.number: a double of a long's size gives all its digits."""
    cdef double value = read_double(e.value) if e.tag == T_DOUBLE else 0
    if 9007199254740992.0 <= fabs(value) <= 9223372036854775808.0:
        n.form, n.negative, n.exponent = FINITE, value < 0, 0
        set_digits(n, <uint64_t>fabs(value))
    else:
        read_number(n, e)


cdef double to_double(const Number* n) noexcept nogil:
    if n.form == NOT_A_NUMBER:
        return NAN
    cdef double value = INFINITY if n.form == INFINITE else magnitude(n)
    return -value if n.negative else value


cdef bint to_scaled(Number* n, int precision, int scale, uint64_t* out) noexcept nogil:
    """Write n * 10 ** scale as a 128-bit integer, low half first, if that loses nothing."""
    cdef uint64_t low = 0, high = 0, bottom, top
    cdef int i
    if n.form != FINITE:
        return False
    if n.digits[0] != c'0':
        drop_trailing_zeros(n)
        if n.exponent + scale < 0 or n.count + n.exponent + scale > precision:
            return False
        for i in range(n.count + n.exponent + scale):
            bottom = (low & 0xFFFFFFFFULL) * 10 + (n.digits[i] - c'0' if i < n.count else 0)
            top = (low >> 32) * 10 + (bottom >> 32)
            high = high * 10 + (top >> 32)
            low = top << 32 | (bottom & 0xFFFFFFFFULL)
        if n.negative:
            high = ~high + (low == 0)
            low = 0 - low
    out[0], out[1] = low, high
    return True
