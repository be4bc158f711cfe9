"""SQL text as statements with numbered or named parameters."""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
from bson import UUID_SUBTYPE, Binary, DatetimeMS, Decimal128, Int64, ObjectId, json_util
from bson.binary import UuidRepresentation

from mongosql.errors import ProgrammingError
from mongosql.lazy import cached_property
from mongosql.sql import bson_literals, unsupported
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.lifted_literals import PREFIX, is_lifted
from mongosql.sql.names import INFORMATION_SCHEMA
from mongosql.sql.table_functions import (
    READ_PIPELINE,
    is_listing_schema,
    rewritten_call,
    rewritten_listing,
)
from mongosql.sql.tokens import Token, Words, tokenize

Parameters = Sequence[Any] | Mapping[str, Any]

MAX_LENGTH = 16 * 2**20
MAX_TOKENS = 1_000_000
MAX_CACHED = 5_000  # characters of a text whose statements are cached

_EXACT_JSON = json_util.CANONICAL_JSON_OPTIONS.with_options(
    uuid_representation=UuidRepresentation.STANDARD
)


@dataclass(frozen=True, eq=False)
class Statement:
    """One statement, in which every parameter is written as `$1` or `$name`."""

    sql: str
    tokens: list[Token]
    parameters: dict[int, str]  # The name of each, by the offset of its dollar sign.
    typed: str  # The text as the user wrote it.

    @classmethod
    def of(cls, sql: str, tokens: list[Token] | None = None, typed: str = "") -> "Statement":
        tokens = tokens or tokenize(sql)
        pairs = itertools.pairwise(tokens)
        named = {a.start: b.text.lower() for a, b in pairs if a.text == "$" and a.end == b.start}
        return cls(sql, tokens, named, typed or sql)

    @cached_property
    def positional(self) -> list[str] | None:
        """The names of its parameters in order, if they are the numbers from 1."""
        names = set(self.parameters.values())
        numbers = list(map(str, range(1, len(names) + 1)))
        return numbers if names == set(numbers) else None

    @cached_property
    def pipeline_parameters(self) -> set[str]:
        """The names of the parameters that are the stages of a call of read_pipeline."""
        names = set()
        calls = (at for at, token in enumerate(self.tokens) if token.text.lower() == READ_PIPELINE)
        if self.parameters:
            for at in calls:
                words = Words(self.sql, self.tokens[at + 1 :])
                if words.take("(") and not words.done and words.text_until("a table", ",", ")"):
                    words.skip()
                    names.add(self.parameters.get(words.offset, ""))
        return names - {""}

    @cached_property
    def object_ids(self) -> dict[str, bool]:
        return bson_literals.object_id_parameters(self.sql, self.parameters)

    def lists(self) -> tuple[int, ...]:
        """The offsets that follow each `IN (`."""
        pairs = itertools.pairwise(self.tokens)
        return tuple(b.end for a, b in pairs if b.text == "(" and a.text.upper() == "IN")

    @property
    def locks_rows(self) -> bool:
        """Whether it has FOR UPDATE or FOR SHARE, rather than a column in `FOR share IN`."""
        texts = [*(token.text.upper() for token in self.tokens), "", ""]
        return any(
            text == "FOR" and texts[at + 1] in ("UPDATE", "SHARE") and texts[at + 2] != "IN"
            for at, text in enumerate(texts)
        )

    def words(self) -> Words:
        return Words(self.sql, self.tokens)

    def used(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in self.parameters.values()}


def split(sql: str, names: Collection[str] = ()) -> Sequence[Statement]:
    """`:name` is a parameter only if it is among `names`, since DuckDB has other uses for it."""
    if not isinstance(sql, str):
        raise ProgrammingError(f"The SQL must be a str, not {type(sql).__name__}.")
    _check_length(sql)
    if "\0" in sql:
        raise ProgrammingError("The SQL holds a NUL character; pass that text as a parameter.")
    return (_split_cached if len(sql) <= MAX_CACHED else _split)(sql, tuple(names))


def _split(sql: str, names: tuple[str, ...]) -> Sequence[Statement]:
    sql = sql.removeprefix("\ufeff")
    tokens, statements = tokenize(sql), []
    ends = [at for at, token in enumerate(tokens) if token.text == ";"]
    for before, end in itertools.pairwise([-1, *ends, len(tokens)]):
        if own := tokens[before + 1 : end]:
            if unsupported.is_shell_command(own):
                unsupported.refuse_shell_command(own)
            # The lexer stops at a fault such as an open quote, and the parser must see that.
            start, stop = own[0].start, tokens[end].start if end < len(tokens) else len(sql)
            edits = [
                Edit(Span(first - start, last - start), text)
                for (first, last), text in _edits(sql, own, names)
            ]
            text = edited(sql[start:stop], edits).rstrip()
            statements.append(Statement.of(text, None if start or edits else own, sql[start:stop]))
    return statements


_split_cached = functools.lru_cache(maxsize=500)(_split)


def _check_length(sql: str) -> None:
    """Refuses a statement with too many tokens, without tokenizing all of a huge text."""
    if len(sql) > MAX_LENGTH:
        raise ProgrammingError(
            f"The SQL is longer than {MAX_LENGTH:,} characters; pass its values as parameters."
        )
    length = MAX_TOKENS
    while length < len(sql):
        length += length // 2
        if len(duckdb.tokenize(sql[:length])) > MAX_TOKENS:
            raise ProgrammingError(
                f"The SQL has more than {MAX_TOKENS:,} words, values and signs; pass a list as one"
                " parameter, as in `x IN ?`, or rows to executemany."
            )


def _edits(sql: str, tokens: list[Token], names: Collection[str]) -> Iterator[Edit]:
    numbers = itertools.count(1)
    for at, (token, following) in enumerate(itertools.pairwise([*tokens, Token("", 0, "")])):
        span, before = Span(token.start, token.end), sql[token.start - 1]
        joined = before.isalnum() or before == "_"
        if token.text == "?":
            yield Edit(span, f"${next(numbers)}")
        elif token.text == ":" and following.start == token.end and following.text in names:
            if not (joined or before in "'\")]" or following.text.isdigit()):  # As in `a[:1]`.
                yield Edit(Span(token.start, following.end), f"${following.text}")
        elif following.text == "." and is_listing_schema(tokens, at):
            yield Edit(span, INFORMATION_SCHEMA)
        elif following.text == "(" and token.text.lower() in bson_literals.FUNCTIONS:
            yield from bson_literals.rewritten_literal(tokens, at)
        elif following.text == "(" and (call := rewritten_call(sql, tokens, at)):
            yield call
        elif token.text.upper() in ("SHOW", "DESCRIBE") and (
            listing := rewritten_listing(sql, tokens, at)
        ):
            yield listing


def write_after_with(words: Words) -> str | None:
    """Move past a WITH clause and the verb of a write, if a write is what follows it."""
    ahead = words.copy()
    if not ahead.take("WITH") or ahead.done:
        return None
    openings = ("INSERT INTO", "INSERT OR", "SINK INTO", "UPDATE", "DELETE FROM", "MERGE INTO")
    ahead.text_until("a query", "SELECT", "FROM", *openings)
    if not ahead.sees(*openings):
        return None
    words.text_until("a query", *openings)
    return words.take("INSERT", "SINK", "UPDATE", "DELETE", "MERGE")


class BoundValues(dict[str, Any]):
    """The SQL values of parameters by their names. `given` has them before their conversion."""

    __slots__ = ("given",)
    given: dict[str, Any]


def bind_values(statements: Sequence[Statement], given: Parameters | None) -> dict[str, Any]:
    """The values by the names of the parameters."""
    named = _by_name(statements, given)
    if not named:
        return named
    stages = statements[0].pipeline_parameters
    values = BoundValues(
        {n: _as_json(value) if n in stages else _plain(value) for n, value in named.items()}
    )
    values.given = named
    for name, lowers in statements[0].object_ids.items():
        values[name] = bson_literals.checked_object_id(values[name], lowers)
    return values


def add_parameter(values: dict[str, Any], value: object) -> str:
    """The SQL for one more value. DuckDB does not mix numbers and names, so the others decide."""
    is_numbered = next(iter(values), "1").isdigit()
    name = f"{'' if is_numbered else '__value'}{len(values) + 1}"
    values[name] = value
    return f"${name}"


def _by_name(statements: Sequence[Statement], given: Parameters | None) -> dict[str, Any]:
    if type(given) in (tuple, list) and len(statements) == 1 and given is not None:
        names = statements[0].positional
        if names is not None and len(names) == len(given):
            return dict(zip(names, given, strict=True))
    wanted = {name for statement in statements for name in statement.parameters.values()}
    if len(statements) > 1 and wanted:
        raise ProgrammingError("Parameters need a single statement.")
    if any(map(is_lifted, wanted)):
        raise ProgrammingError(f"A parameter's name may not start with {PREFIX}.")
    if isinstance(given, Mapping):
        values = {str(name).lower(): value for name, value in given.items()}
        if missing := sorted(wanted - values.keys()):
            what = "a sequence for ?" if missing[0].isdigit() else f'a value for "{missing[0]}"'
            raise ProgrammingError(f"The statement needs {what} among its parameters.")
        return {name: values[name] for name in wanted}
    given = () if given is None else given
    if isinstance(given, str | bytes) or not hasattr(given, "__getitem__"):
        raise ProgrammingError(
            f"Parameters must be a sequence or a mapping, not {type(given).__name__}."
        )
    values = {str(number): value for number, value in enumerate(given, 1)}
    if values.keys() != wanted:
        if not all(map(str.isdigit, wanted)):
            raise ProgrammingError("Named parameters must be given as a mapping.")
        raise ProgrammingError(
            f"The statement has {len(wanted)} parameters, but {len(values)} were given."
        )
    return values


def _as_json(stages: Any) -> Any:
    """Stages as Extended JSON, which keeps the BSON type of each value."""
    if not isinstance(stages, list | tuple):
        return stages
    try:
        return json_util.dumps(stages, json_options=_EXACT_JSON)
    except (TypeError, ValueError, OverflowError) as error:
        raise ProgrammingError(f"The pipeline has a value that BSON lacks: {error}.") from None


def _plain(value: Any) -> Any:
    """Converts PyMongo's value types to those of the SQL types that they are read as."""
    convert = _CONVERSIONS.get(type(value))
    return convert(value) if convert else value


_CONVERSIONS: dict[type, Any] = {
    ObjectId: str,
    Int64: int,
    Decimal128: Decimal128.to_decimal,
    DatetimeMS: DatetimeMS.as_datetime,
    Binary: lambda value: value.as_uuid() if value.subtype == UUID_SUBTYPE else value,
    **dict.fromkeys([list, tuple], lambda items: list(map(_plain, items))),
    dict: lambda members: {key: _plain(value) for key, value in members.items()},
}
