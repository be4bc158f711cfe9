"""Generated calls of every function and operator, in the bridge and in a real MySQL."""

import os
import random
import re
import tomllib
from datetime import datetime
from decimal import Decimal

import pymysql
import pytest
from bridge import rows, serving
from bson import Decimal128
from paths import FIXTURES
from real_mysql import is_same, running_mysql

from mongosql.dbapi.bridge.mysql.functions.table import FUNCTIONS

pytestmark = pytest.mark.slow

SEED, CALLS = int(os.environ.get("MONGOSQL_SEED", "1")), 8

# The MySQL type of each column, and its value in each row. One more row has only NULLs.
COLUMNS = {
    "i": ("bigint", [0, 1, -7, 25, 1234567, -250, 3]),
    "big": ("bigint", [2**62 + n for n in (0, 1, 2, 100, -1)] + [-(2**62), 3]),
    "k": ("bigint", [2, 0, 3, -2, 1, 5, -1]),
    "f": ("double", [0.0, 2.5, -3.5, 0.125, 1e7 + 0.25, -0.015, 1.005]),
    "p": ("decimal(38, 2)", ["0.00", "2.50", "-3.55", "0.05", "98765.43", "-0.50", "1.01"]),
    "b": ("tinyint(1)", [True, False, True, False, True, True, False]),
    "s": ("varchar(99)", ["", "Hello World", " a,b,c ", "Élan ß", "日本語", "50%_\\'", "aaa"]),
    "sn": ("varchar(99)", ["12", " -3.5", "1e2", "7 up", "n/a", "+.5", "007"]),
    "sd": (
        "varchar(99)",
        ["2024-02-29", "2023-12-31 23:59:59", "20240131", "24-1-5", "2021-02-30", "soon", ""],
    ),
    "st": (
        "varchar(99)",
        ["10:11:12", "-01:02:03", "100:00:00", "00:00:00.5", "1 02:00", "1112", "10:61:00"],
    ),
    "d": (
        "datetime(6)",
        [
            datetime(2024, 2, 29, 18, 45),
            datetime(2023, 12, 31, 23, 59, 59, 500_000),
            datetime(2021, 1, 3),
            datetime(2024, 12, 30, 8, 5, 9),
            datetime(1999, 1, 1, 12, 0, 0, 123_000),
            datetime(2017, 1, 1, 0, 30),
            datetime(1969, 7, 20, 20, 17),
        ],
    ),
}
_NUMBERS = ["i", "k", "f", "p", "b", "3", "-2.5", "1.5e0", "(i / 3)", "sn", "'4x'", "NULL"]
_DATES = ["d", "DATE(d)", "sd", "'2024-01-31'", "'2020-02-29 01:02:03'", "DATE '2022-10-02'"]
_TEXTS = ["s", "s", "sn", "'a'", "','", "''", "'l'", "i", "p", "f", "DATE(d)", "NULL"]
_UNITS = ["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MICROSECOND"]
ARGUMENTS = {
    "number": _NUMBERS,
    "small": ["k", "k", "0", "1", "2", "-1", "3", "'2'", "1.6", "NULL"],
    "digits": ["0", "1", "2", "4"],
    "mode": [*"01234567", "k"],
    "base": ["2", "10", "16", "36"],
    "text": _TEXTS,
    "date": [*_DATES, "d", "20240315"],
    "time": ["st", "TIME(d)", "'01:02:03'", "SEC_TO_TIME(i)", "TIME '23:00:00'"],
    "moment": ["d", "st", "TIME(d)", "'2020-02-29 01:02:03'", "'01:02:03'"],
    "any": [*_NUMBERS, *_TEXTS[:5]],
    "unit": _UNITS,
    "interval": [
        *(f"k {unit}" for unit in _UNITS),
        *["'1-2' YEAR_MONTH", "'1 2:30' DAY_MINUTE", "'-1:1' MINUTE_SECOND", "p SECOND"],
    ],
    "part": [*_UNITS, "YEAR_MONTH", "HOUR_MINUTE", "MINUTE_MICROSECOND"],
    "format": [
        *["'%Y-%m-%d %H:%i:%s.%f'", "'%a %b %c %D %e %j %M %W %w %y'", "'%U %u %V %v %X %x'"],
        *["'%h %I %k %l %p %r %T %%'", "'%Y-%m-01'", "'%q'"],
    ],
    "read": ["'%Y-%m-%d'", "'%Y-%m-%d %H:%i:%s'", "'%Y%m%d'", "'%y-%c-%e'"],
    "regex": ["'l+'", "'^[a-z]'", "'[[:alpha:]]+'", r"'\\d'", "'(a|o)$'", "'.'"],
    "pattern": ["'%l%'", "'_'", r"'%\\%%'", "'H%'", "'1%'", "s"],
    "zone": ["'+00:00'", "'+05:30'", "'-08:00'", "'nowhere'"],
    "period": ["202401", "199912", "2402"],
    "type": [
        *["SIGNED", "UNSIGNED", "DECIMAL", "DECIMAL(6, 1)", "DECIMAL(65, 4)", "DOUBLE"],
        *["CHAR", "CHAR(2)", "BINARY"],
    ],
    "datetype": ["DATE", "DATETIME", "DATETIME(3)", "CHAR"],
    "json": ["""'{"a": [1, "x"], "b": "y"}'""", "'[1, 2]'"],
    "path": ["'$.b'", "'$[0]'", "'$.a[1]'"],
    "sign": ["+", "-", "*", "/", "DIV", "%"],
    "bit": ["&", "|", "^"],
    "test": ["=", "<>", "<", ">=", "<=>"],
    "wide": ["big", "big + 0", "p", "p + 0"],
    "close": [f"'{2**62 + 1}'", f"'{2**62}.9'", "'3.0'", "'98765.430000000000001'", "'1.01e0'"],
    "logic": ["AND", "OR", "XOR"],
}
# For each list of arguments, the functions that take it.
SIGNATURES = {
    "": "PI",
    "number": "ABS SIGN FLOOR CEIL CEILING ROUND SQRT SIN COS TAN COT ASIN ACOS ATAN DEGREES"
    " RADIANS LN LOG LOG2 LOG10 BIT_COUNT BIN OCT HEX SEC_TO_TIME FROM_UNIXTIME INET_NTOA",
    "small": "EXP SPACE",
    "number, number": "MOD ATAN ATAN2 LOG",
    "number, small": "ROUND TRUNCATE POW POWER",
    "number, digits": "FORMAT",
    "number, number, number": "INTERVAL",
    "text": "LOWER LCASE UPPER UCASE REVERSE LTRIM RTRIM TRIM LENGTH OCTET_LENGTH BIT_LENGTH"
    " CHAR_LENGTH CHARACTER_LENGTH ASCII ORD QUOTE HEX UNHEX TO_BASE64 FROM_BASE64 CRC32",
    "text, small": "LEFT RIGHT SUBSTRING SUBSTR REPEAT",
    "text, small, small": "SUBSTRING MID",
    "text, text": "INSTR LOCATE FIND_IN_SET STRCMP CONCAT",
    "text IN text": "POSITION",
    "text, text, small": "LOCATE SUBSTRING_INDEX",
    "text, text, text": "REPLACE CONCAT_WS",
    "text, small, text": "LPAD RPAD",
    "text, small, small, text": "INSERT",
    "small, text, text": "ELT MAKE_SET",
    "LEADING text FROM text": "TRIM",
    "text, base, base": "CONV",
    "text, 256": "SHA2",
    "65 + small, 66": "CHAR",
    "text, regex": "REGEXP_LIKE REGEXP_SUBSTR REGEXP_INSTR",
    "text, regex, '-'": "REGEXP_REPLACE",
    "any": "ISNULL",
    "any, any": "IFNULL NULLIF COALESCE GREATEST LEAST",
    "any, any, any": "IF FIELD",
    "any AS type": "CAST",
    "date AS datetype": "CAST",
    "d AS SIGNED": "CAST",
    "date": "DATE YEAR QUARTER MONTH DAY DAYOFMONTH DAYOFYEAR DAYOFWEEK WEEKDAY WEEKOFYEAR DAYNAME"
    " MONTHNAME LAST_DAY TO_DAYS TO_SECONDS WEEK YEARWEEK UNIX_TIMESTAMP TIMESTAMP",
    "date, mode": "WEEK YEARWEEK",
    "date, date": "DATEDIFF GREATEST COALESCE",
    "date, small": "ADDDATE SUBDATE",
    "date, INTERVAL interval": "DATE_ADD DATE_SUB ADDDATE",
    "date, format": "DATE_FORMAT",
    "date, zone, zone": "CONVERT_TZ",
    "date, time": "TIMESTAMP",
    "unit, date, date": "TIMESTAMPDIFF",
    "unit, small, date": "TIMESTAMPADD",
    "part FROM d": "EXTRACT",
    "moment": "HOUR MINUTE SECOND MICROSECOND TIME TIME_TO_SEC",
    "moment, time": "ADDTIME SUBTIME",
    "moment, moment": "TIMEDIFF",
    "time, '%H %k %h %i %s %f %p'": "TIME_FORMAT",
    "sd, read": "STR_TO_DATE",
    "738000 + small": "FROM_DAYS",
    "2024, number": "MAKEDATE",
    "small, small, number": "MAKETIME",
    "period, small": "PERIOD_ADD",
    "period, period": "PERIOD_DIFF",
    "DATE, 'EUR'": "GET_FORMAT",
    "json": "JSON_LENGTH",
    "'kk', s, 'z', i": "JSON_OBJECT JSON_ARRAY",
    "INET_NTOA(i)": "INET_ATON",
    "small, text, text, ',', digits": "EXPORT_SET",
    "TIME_FORMAT(time, '%T'), '%T'": "STR_TO_DATE",
}
EXPRESSIONS = [
    *["number sign number", "number sign number sign number", "any test any"] * 5,
    *["date test date", "time test time", "any logic any", "number bit number"] * 2,
    *[
        "wide test close",
        "close test wide",
        "wide IN (close, close)",
        "wide BETWEEN close AND close",
    ],
    *["-number", "NOT any", "~small", "i << digits", "i >> digits", "any IS TRUE"],
    *["any BETWEEN any AND any", "date BETWEEN date AND date", "any IN (any, any)"],
    *["text LIKE pattern", "text REGEXP regex", "date + INTERVAL interval", "DATE(d) + 0"],
    *["CASE any WHEN any THEN any ELSE any END", "CASE WHEN any THEN any END"],
    "JSON_UNQUOTE(JSON_EXTRACT(json, path))",
    *(
        f"{name}(number) OVER (ORDER BY _id)"
        for name in ("SUM", "AVG", "MIN", "MAX", "COUNT", "STD", "VAR_SAMP", "BIT_OR", "LAG")
    ),
    *(
        f"(SELECT {call} FROM t)"
        for call in ("SUM(DISTINCT any)", "AVG(any)", "MAX(any)", "GROUP_CONCAT(text ORDER BY _id)")
    ),
]
# A string or a number, unless it is part of a name, a type or a typed literal.
CONSTANT = re.compile(
    r"(?<!DATE )(?<!TIME )(?<=[ (])'[^']*'(?=[ ,)]|$)|(?<= )(?<!DECIMAL\(6, )(?<!DECIMAL\(65, )-?\d[\d.e]*(?=[ ,)]|$)"
)
# Their values depend on the moment or on chance, or MySQL 9 has moved them to a component.
NOT_COMPARED = re.compile(r"NOW|CUR.*|LOCALTIME.*|UTC_.*|SYSDATE|RAND|UUID|SLEEP|MD5|SHA1?")


def generated():
    chance, word = random.Random(SEED), re.compile(rf"(?<![%\w])({'|'.join(ARGUMENTS)})\b")
    calls = [f"{name}({given})" for given, names in SIGNATURES.items() for name in names.split()]
    filled = (
        word.sub(lambda found: f" {chance.choice(ARGUMENTS[found[1]])}", form)
        for form in [*calls, *EXPRESSIONS] * CALLS
    )
    return sorted(set(filled))


@pytest.fixture(scope="module")
def connections(uri, client):
    table = list(enumerate(zip(*(values for _, values in COLUMNS.values()), strict=True)))
    documents = [{"_id": at, **dict(zip(COLUMNS, row, strict=True))} for at, row in table]
    stored = [each | {"p": Decimal128(Decimal(each["p"]))} for each in documents]
    client.bridge_functions.t.insert_many([*stored, {"_id": len(table)}])
    with (
        running_mysql() as login,
        pymysql.connect(**login) as real,
        serving(uri, "-d", "bridge_functions") as bridge,
        bridge.connect() as ours,
    ):
        types = ", ".join(f"{name} {type}" for name, (type, _) in COLUMNS.items())
        rows(real, f"CREATE TABLE t (_id bigint PRIMARY KEY, {types})")
        for document in [*documents, {"_id": len(table)}]:
            rows(real, f"INSERT INTO t ({', '.join(document)}) VALUES %s", [[*document.values()]])
        yield real, ours
    client.drop_database("bridge_functions")


def test_every_function_is_generated():
    called = set(re.findall(r"\w+(?=\()", " ".join(generated())))
    assert [name for name in set(FUNCTIONS) - called if not NOT_COMPARED.fullmatch(name)] == []


def as_sent(connection, expression, is_bound):
    """The text of each value. Bound constants are strings, as PDO sends them."""
    sql, decoders = f"SELECT {expression} FROM t ORDER BY _id", connection.decoders
    if is_bound:
        constants = [
            found if found[0] == "'" else f"'{found}'" for found in CONSTANT.findall(expression)
        ]
        rows(connection, "PREPARE s FROM %s", [CONSTANT.sub("?", sql)])
        rows(
            connection, "SET " + ", ".join(f"@p{at} = {each}" for at, each in enumerate(constants))
        )
        sql = f"EXECUTE s USING {', '.join(f'@p{at}' for at in range(len(constants)))}"
    connection.decoders = {}
    try:
        with connection.cursor() as cursor:
            cursor.execute(sql)
            return [(value, cursor.description[0][1]) for (value,) in cursor.fetchall()]
    finally:
        connection.decoders = decoders


@pytest.mark.parametrize("is_bound", [False, True], ids=["literals", "parameters"])
def test_no_answer_differs_and_nearly_all_are_given(connections, is_bound):
    real, ours = connections
    compared, refused, different = 0, [], []
    for expression in filter(CONSTANT.search if is_bound else None, generated()):
        try:
            expected = as_sent(real, expression, is_bound)
        except pymysql.Error:
            continue
        compared += 1
        try:
            found = as_sent(ours, expression, is_bound)
        except pymysql.Error as error:
            refused.append(f"{expression}: {error.args[1][:150]!r}")
            continue
        pairs = enumerate(zip(expected, found, strict=True))
        if wrong := [(at, *pair) for at, pair in pairs if not is_same(*pair, is_bound)]:
            different.append(f"{expression}: row, MySQL's and ours are {wrong[:2]}")
    print(f"Of {compared}, {len(different)} differ and {len(refused)} are refused.")
    print(*different, "Refused:", *refused, sep="\n")
    assert not different
    assert len(refused) < (0.03 if is_bound else 0.02) * compared


def test_the_recorded_values_are_those_of_mysql(connections):
    """`test_bridge.py` holds the bridge to them without a MySQL."""
    recorded = tomllib.loads((FIXTURES / "mysql.toml").read_text())["typed"]
    with connections[0].cursor() as cursor:
        one = "SELECT 'a_b' s, 7 n, TIMESTAMP '2024-03-03 10:11:12.500000' d, 2.5 p"
        cursor.execute(f"CREATE TABLE one AS {one}")
        for expression, text in recorded.items():
            cursor.execute(f"SELECT IFNULL(CAST(({expression}) AS CHAR), 'NULL') FROM one")
            assert cursor.fetchone() == (text,), expression
