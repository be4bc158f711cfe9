"""DATE_FORMAT, TIME_FORMAT and STR_TO_DATE. Their formats must be constants."""

import itertools
import re

from mongosql.dbapi.bridge.mysql.conversions import (
    HOUR,
    MINUTE,
    SECOND,
    microseconds,
    part,
    to_datetime,
    to_text,
    to_time,
)
from mongosql.dbapi.bridge.mysql.functions.dates import from_unix_time, week_sql
from mongosql.dbapi.bridge.mysql.functions.table import function
from mongosql.dbapi.bridge.mysql.values import (
    Kind,
    Value,
    build,
    constant,
    null,
    required,
    unsupported,
)

_PIECE = re.compile(r"%.|[^%]+|%", re.DOTALL)
_LONG_FORMS = {"%T": "%H:%i:%S", "%r": "%I:%i:%S %p"}
_STRFTIME = {letter: letter for letter in "abdfHIjmpSwYy"}
_STRFTIME |= {"c": "-m", "e": "-d", "h": "I", "i": "M", "k": "-H", "l": "-I"}
_STRFTIME |= {"M": "B", "s": "S", "W": "A"}
_WEEK_MODES = {"U": 0, "u": 1, "V": 2, "v": 3, "X": 2, "x": 3}
_ORDINAL = (
    "day(@0) || CASE WHEN day(@0) // 10 = 1 THEN 'th' WHEN day(@0) % 10 BETWEEN 1 AND 3"
    " THEN ['st', 'nd', 'rd'][day(@0) % 10] ELSE 'th' END"
)
_MONTH_NAMES = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTH_NAMES += ["September", "October", "November", "December"]
_DAY_NAMES = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
# What STR_TO_DATE reads for each specifier: the part's name, and a pattern with one group.
_READ = {
    "Y": ("year", r"(\d{1,4})"),
    "y": ("short", r"(\d{1,2})"),
    **dict.fromkeys("mc", ("month", r"(\d{1,2})")),
    "M": ("name", f"((?i){'|'.join(_MONTH_NAMES)})\\b"),
    "b": ("name", f"((?i){'|'.join(name[:3] for name in _MONTH_NAMES)})"),
    **dict.fromkeys("de", ("day", r"(\d{1,2})")),
    "D": ("day", r"(\d{1,2}).?.?"),
    "j": ("ordinal", r"(\d{1,3})"),
    **dict.fromkeys("Hk", ("hour", r"(\d{1,2})")),
    **dict.fromkeys("hIl", ("twelve", r"(\d{1,2})")),
    "i": ("minute", r"(\d{1,2})"),
    **dict.fromkeys("sS", ("second", r"(\d{1,2})")),
    "f": ("fraction", r"(\d{1,6})"),
    "p": ("noon", "((?i)[AP]M)"),
    "W": ("dayname", f"((?i){'|'.join(_DAY_NAMES)})"),
    "a": ("dayname", f"((?i){'|'.join(name[:3] for name in _DAY_NAMES)})"),
    "w": ("weekday", r"([0-6])"),
    **dict.fromkeys("UuVv", ("week", r"(\d{1,2})")),
    **dict.fromkeys("Xx", ("year", r"(\d{1,4})")),
}
_TIME_PARTS = {"hour", "twelve", "minute", "second", "fraction"}
_FORMATS = {
    "USA": {"DATE": "%m.%d.%Y", "DATETIME": "%Y-%m-%d %H.%i.%s", "TIME": "%h:%i:%s %p"},
    "JIS": {"DATE": "%Y-%m-%d", "DATETIME": "%Y-%m-%d %H:%i:%s", "TIME": "%H:%i:%s"},
    "ISO": {"DATE": "%Y-%m-%d", "DATETIME": "%Y-%m-%d %H:%i:%s", "TIME": "%H:%i:%s"},
    "EUR": {"DATE": "%d.%m.%Y", "DATETIME": "%Y-%m-%d %H.%i.%s", "TIME": "%H.%i.%s"},
    "INTERNAL": {"DATE": "%Y%m%d", "DATETIME": "%Y%m%d%H%i%s", "TIME": "%H%i%s"},
}


def _pieces(format: Value) -> list[str]:
    """The specifiers, and the text between them. There are none for NULL or an empty format."""
    found = _PIECE.findall(required(to_text(format), "a format") or "")
    return [each for piece in found for each in _PIECE.findall(_LONG_FORMS.get(piece, piece))]


def _formatted(moment: Value, pieces: list[str], own: dict[str, str], *others: Value) -> Value:
    """`own` has the SQL of the specifiers that DuckDB's strftime does not serve."""
    operands, parts, pending = [moment, *others], [], ""
    for piece in [*pieces, ""]:
        letter = piece[1:] if piece.startswith("%") else ""
        if piece and letter not in own:
            plain = (letter or piece).replace("%", "%%")
            pending += f"%{_STRFTIME[letter]}" if letter in _STRFTIME else plain
            continue
        if pending:
            parts.append(f"strftime(@0, @{len(operands)})")
            operands.append(constant(pending))
        parts, pending = [*parts, *([own[letter]] if piece else [])], ""
    return build(Kind.TEXT, " || ".join(parts), *operands) if parts else null(Kind.TEXT)


@function("DATE_FORMAT")
def date_format(value: Value, format: Value) -> Value:
    own = {"D": _ORDINAL}
    for letter, mode in _WEEK_MODES.items():
        year, week = week_sql(mode, "@0::DATE")
        own[letter] = f"printf('%04d', {year})" if letter in "Xx" else f"printf('%02d', {week})"
    return _formatted(to_datetime(value), _pieces(format), own)


@function("FROM_UNIXTIME")
def format_unix_time(seconds: Value, format: Value) -> Value:
    return date_format(from_unix_time(seconds), format)


@function("TIME_FORMAT")
def time_format(value: Value, format: Value) -> Value:
    """The parts of a date are zero, or else make the result NULL."""
    micros = microseconds(to_time(value))
    own = {"H": f"printf('%02d', abs(@1) // {HOUR})", "k": f"(abs(@1) // {HOUR})::VARCHAR"}
    own |= {"Y": "'0000'", **dict.fromkeys("ymd", "'00'"), **dict.fromkeys("ce", "'0'")}
    own |= dict.fromkeys([*"abDjMWw", *_WEEK_MODES], "NULL::VARCHAR")
    text = _formatted(
        build(Kind.DATETIME, "make_timestamp(abs(@0))", micros), _pieces(format), own, micros
    )
    return build(
        Kind.TEXT, "CASE WHEN @0 < 0 THEN '-' WHEN @0 >= 0 THEN '' END || @1", micros, text
    )


@function("GET_FORMAT")
def get_format(kind: Value, place: Value) -> Value:
    formats = _FORMATS.get(str(required(to_text(place), "a place")).upper(), {})
    return to_text(constant(formats.get(kind.literal.replace("TIMESTAMP", "DATETIME"))))


@function("STR_TO_DATE")
def parse_date(value: Value, format: Value) -> Value:
    """MySQL stops where the text ends, ignores what follows the format, and refuses a zero date."""
    pieces, pattern, names = _pieces(format), "^", list[str]()
    for piece, following in itertools.pairwise([*pieces, ""]):
        if len(piece) == 2 and piece[0] == "%":
            name, group = _READ.get(piece[1]) or unsupported(f"{piece} in STR_TO_DATE")
            if name in names:
                unsupported("a format of STR_TO_DATE that has a part twice")
            names.append(name)
            if following[:1] == "%" and r"\d" in _READ.get(following[1:], ("", ""))[1]:
                # A number takes all the digits that it can, even if the next one then fails.
                group = re.sub(r"\\d\{1,(\d)\}", r"\\d{\1}|\g<0>\\b", group)
            pattern += rf"\s*(?:$|{group})"
        else:
            pattern += "".join(rf"\s*(?:$|{re.escape(c)})" for c in piece if not c.isspace())
    if not names:
        return null(Kind.DATE)
    # A first group tells a text that does not match from one whose parts are empty.
    listed = ", ".join(f"'{name}'" for name in ["matched", *names])
    parts = build(
        Kind.TEXT,
        f"regexp_extract('x' || @0, @1, [{listed}])",
        to_text(value),
        constant(f"^(x){pattern[1:]}"),
    )
    time, is_valid = _time_of(set(names))
    scale = 6 if "fraction" in names or format.is_parameter else 0
    if not set(names) - _TIME_PARTS - {"noon"}:
        if format.is_parameter:  # The result is then always a DATETIME.
            return null(Kind.DATETIME)
        clock = f"CASE WHEN {is_valid} THEN to_microseconds({time}) END"
        return build(Kind.TIME, clock, parts, scale=scale)
    day = f"CASE WHEN {is_valid} THEN {_day_of(set(names), pieces)} END"
    if _TIME_PARTS.isdisjoint(names) and not format.is_parameter:
        return build(Kind.DATE, day, parts)
    return build(Kind.DATETIME, f"{day} + to_microseconds({time})", parts, scale=scale)


def _time_of(names: set[str]) -> tuple[str, str]:
    """SQL for the microseconds since midnight, and for whether all parts are valid."""
    hour, minute, second = (
        part(name) if name in names else "0" for name in ("hour", "minute", "second")
    )
    tests = ["@0['matched'] = 'x'", f"{hour} < 24", f"{minute} < 60", f"{second} < 60"]
    if "twelve" in names:
        afternoon = "if(upper(@0['noon']) = 'PM', 12, 0)" if "noon" in names else "0"
        hour = f"({part('twelve')} % 12 + {afternoon})"
        tests.append(f"(@0['twelve'] = '' OR {part('twelve')} BETWEEN 1 AND 12)")
    elif "noon" in names:
        tests.append("@0['noon'] = ''")
    fraction = "rpad(@0['fraction'], 6, '0')::BIGINT" if "fraction" in names else "0"
    return (
        f"{hour} * {HOUR} + {minute} * {MINUTE} + {second} * {SECOND} + {fraction}",
        " AND ".join(tests),
    )


def _position(part_name: str, names: list[str]) -> str:
    listed = ", ".join(f"'{name[:3].lower()}'" for name in names)
    return f"list_position([{listed}], lower(left(@0['{part_name}'], 3)))"


def _day_of(names: set[str], pieces: list[str]) -> str:
    if names.isdisjoint({"year", "short"}):
        return "NULL::DATE"
    year = (
        f"({part('short')} + if({part('short')} < 70, 2000, 1900))"
        if "short" in names
        else f"nullif({part('year')} + CASE WHEN length(@0['year']) NOT IN (1, 2) THEN 0"
        f" WHEN {part('year')} < 70 THEN 2000 ELSE 1900 END, 0)"
    )
    if "week" in names and names & {"dayname", "weekday"}:
        letter = next(piece[1] for piece in pieces if piece in ("%U", "%u", "%V", "%v"))
        if {"V": "%X", "v": "%x"}.get(letter, "%Y") not in pieces:
            return "NULL::DATE"
        weekday = (
            part("weekday") if "weekday" in names else f"({_position('dayname', _DAY_NAMES)} - 1)"
        )
        is_sunday_first = letter in "UV"
        known = f"make_date({year}, 1, {7 if is_sunday_first else 4})"
        before = f"dayofweek({known})" if is_sunday_first else f"(isodow({known}) - 1)"
        after = weekday if is_sunday_first else f"({weekday} + 6) % 7"
        days = f"(({part('week')} - 1) * 7 + {after} - {before})::INT"
        return f"CASE WHEN {part('week')} <= 53 THEN {known} + {days} END"
    if "ordinal" in names:
        return f"make_date({year}, 1, 1) + (nullif({part('ordinal')}, 0) - 1)::INT"
    if "day" not in names or names.isdisjoint({"month", "name"}):
        return "NULL::DATE"
    month = part("month") if "month" in names else _position("name", _MONTH_NAMES)
    return f"try_cast(printf('%04d-%d-%d', {year}, {month}, {part('day')}) AS DATE)"
