"""Decides which values MongoDB orders as SQL does, for pushed sorts and for min and max."""

from mongosql import schema
from mongosql.pushdown.analysis.expressions import ColumnRef, Expr, Unpushable
from mongosql.pushdown.mql.expression_translator import COLLATION, ExpressionTranslator
from mongosql.pushdown.mql.values import MqlValue
from mongosql.schema import BsonType, Kind


def ordered_types(column: ColumnRef, collated: bool) -> frozenset[BsonType]:
    """The BSON types that MongoDB puts in the same order as SQL does the column's values."""
    type = column.type
    if collated and BsonType.STRING in type.decoding.holds:
        raise Unpushable(COLLATION)
    if type.name == "VARCHAR" and type.decoding.holds == {BsonType.OBJECT_ID}:
        return type.decoding.holds
    times = schema.INTEGERS if type.decoding.epoch else {BsonType.DATE}
    tags = {
        "VARCHAR": {BsonType.STRING},
        "DECIMAL": schema.INTEGERS | {BsonType.DECIMAL},
        "DOUBLE": schema.DOUBLE.decoding.holds,
        "BOOLEAN": {BsonType.BOOL},
        "DATE": set(),
    }.get(type.name, {Kind.INTEGER: schema.INTEGERS, Kind.TIMESTAMP: times}.get(type.kind))
    if column.has_position or type.decoding.skips or not type.decoding.holds & (tags or set()):
        raise Unpushable(f"MongoDB does not order {type.name} as SQL does")
    return type.decoding.holds & (tags or set())


def ordered_value(translator: ExpressionTranslator, expr: Expr) -> MqlValue:
    if isinstance(expr, ColumnRef) and expr.type.kind is not Kind.DOUBLE:
        return translator.stored(expr, ordered_types(expr, translator.collated))
    value = translator.value(expr)
    if translator.collated and value.type.kind is Kind.TEXT:
        raise Unpushable(COLLATION)
    return value
