"""Any text is a mapping that prints as itself, or is refused with an error of the driver's."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mongosql", "bson"]):
    import mongosql
    from mongosql.engine.runtime.error_translation import translated
    from mongosql.inference.mapping import parse_mapping
    from mongosql.scan.bson.layout import RowLayout
    from mongosql.schema import struct
    from mongosql.sql.statements import split

SEEDS = [
    'm EXTERNAL NAME db."c.d" (a BIGINT, "b c" DECIMAL(9, 2)[] EXTERNAL NAME "x.0") TYPE Mongo',
    "m (s STRUCT(a MAP(VARCHAR, JSON), b ENUM('x', 'y')), t TIMESTAMPTZ) DATA CONNECTION far",
    "m (o VARCHAR) OPTIONS ('ownerColumn' = 'o', visibility = own, 'idColumn' = 'o, p')",
    "m OPTIONS ('flatten' = 'maps,arrays', 'onMismatch' = 'null', checkExistence = false)",
    "m EXTERNAL NAME db.* OBJECT TYPE ChangeStream OPTIONS (startAt = '2026-01-31 08:00:00+01')",
    """m OBJECT TYPE ChangeStream OPTIONS (startAt = '{"$timestamp": {"t": 1, "i": 2}}')""",
    *(
        f"""m OPTIONS (pipeline = '[{{"$match": {{"a": {value}}}}}]')"""
        for value in [
            '{"$oid": "0123456789abcdef01234567"}',
            '{"$date": "2026-01-31T08:00:00.5Z"}, "b": {"$date": {"$numberLong": "1"}}',
            '{"$numberDecimal": "1.5E3"}, "b": {"$numberInt": "1"}, "c": {"$minKey": 1}',
            '{"$binary": {"base64": "AA==", "subType": "00"}}, "b": {"$regex": "a", "$options": "i"}',
            '{"$regularExpression": {"pattern": "a", "options": ""}}, "b": {"$code": "f", "$scope": {}}',
            '{"$uuid": "00000000-0000-0000-0000-000000000000"}, "b": {"$ref": "c", "$id": 1}',
        ]
    ),
]


def parsed(sql):
    with translated():
        words = split(sql)[0].words()
        words.expect("CREATE MAPPING")
        mapping = parse_mapping(words)
        return mapping, mapping.ownership, mapping.key


def check(data):
    try:
        first = parsed("CREATE MAPPING " + data.decode(errors="replace"))
    except mongosql.Error as error:
        assert not isinstance(error, mongosql.InternalError)  # noqa: PT017
        return
    RowLayout(struct(column.field for column in first[0].columns))
    assert parsed(first[0].sql()) == first


for number, seed in enumerate(SEEDS):
    Path(sys.argv[1], f"seed-{number}").write_text(seed)
atheris.Setup([*sys.argv, "-max_len=300"], check)
atheris.Fuzz()
