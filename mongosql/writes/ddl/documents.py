"""The steps that fill, rename and remove a field in all the documents of a collection."""

import contextlib
import functools
from typing import Any

from pymongo import ReadPreference

from mongosql.capabilities import UPDATE_PIPELINES, features_of
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import IntegrityError, OperationalError
from mongosql.inference.profile import id_text
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.cursors import wire
from mongosql.scan.cursors.reply import exact_value
from mongosql.schema import dotted
from mongosql.writes.ddl.runner import Step
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.documents import REMOVE, Path
from mongosql.writes.send.target import WriteTarget


class Documents:
    """The documents of a table that a statement alters."""

    def __init__(self, context: StatementContext, target: WriteTarget) -> None:
        self._description = target.resolved.description
        self._scope = context.cancel_scope
        self._reader = context.catalog.open_reader(target.source, self._scope, aside=True)
        self._client = target.server.client
        self._collection = target.collection.with_options(read_preference=ReadPreference.PRIMARY)
        # Under the collection's own collation, another key might count as equal to a field's.
        simple = {"collation": {"locale": "simple"}}
        self._options: dict[str, Any] = simple if self._description.collated else {}

    def find(self, filter: Document, *stages: wire.Stage) -> list[bytes]:
        """A read for validation, which sees the writes of the open transaction."""
        return list(self._reader.documents(wire.AggregateRequest([{"$match": filter}, *stages])))

    def _has(self, filter: Document) -> bool:
        return self._collection.find_one(filter, {"_id": True}, **self._options) is not None

    def _update(self, filter: Document, update: Any, scope: CancelScope | None = None) -> None:
        """Only an update with a scope can be cancelled."""
        features = {UPDATE_PIPELINES, *features_of(update)} if isinstance(update, list) else set()
        with (
            (scope or CancelScope()).session(self._client) as session,
            self._client.tracker.using(lambda: features),
        ):
            self._collection.update_many(filter, update, session=session, **self._options)

    def fill(self, key: str, values: updates.Values) -> Step:
        """Set a field where it is missing. The undo spares the values that others have written."""
        update: Any
        update, _ = updates.for_document(values, {}) or (updates.as_pipeline(values), {})
        equal = updates.exists((key,), True)
        if "$set" in update:
            equal = {key: {"$eq": update["$set"][key]}}
        kept = [exact_value(each, "_id") for each in self.find(equal, {"$project": {"_id": True}})]
        filled = {"$and": [equal, {"_id": {"$nin": kept}}]}
        return Step(
            lambda: self._update(updates.exists((key,), False), update, self._scope),
            lambda: self._update(filled, _removal((key,))),
            lambda: self._has(filled),
            f'$unset the field "{key}" where it has its default',
        )

    def rename(self, old: str, new: str, validator: list[Step], indexes: list[Step]) -> list[Step]:
        """In each direction, the documents move under the validator that they are to satisfy."""

        def move(source: str, target: str, scope: CancelScope | None = None) -> None:
            filter = {"$and": [updates.exists((source,), True), updates.exists((target,), False)]}
            if not self._has(filter):
                return
            try:
                self._update(filter, updates.renaming(source, target), scope)
            except Refusal:
                if not dotted((source, target)):
                    raise
                self._update(filter, {"$rename": {source: target}}, scope)

        def confirm() -> None:
            if self._has(updates.exists((old,), True)):
                raise OperationalError(
                    f'Another client has written the field "{old}" while it was being renamed.'
                )

        back = Step(undo=lambda: move(new, old), advice=f'$rename the field "{new}" to "{old}"')
        forth = Step(lambda: move(old, new, self._scope))
        return [back, *validator, forth, *indexes, Step(confirm)]

    def remove(self, path: Path, validator: Document) -> list[Step]:
        """It cannot be undone, so no document that `validator` would refuse may stop it halfway."""
        present = updates.exists(path, True)
        self._check_valid_without(path, validator)
        count = functools.partial(self._collection.count_documents, present, **self._options)
        before: list[int] = []
        removal = Step(
            lambda: self._update(present, _removal(path)),
            None,
            lambda: count() != before[0],
            f'$unset the field "{".".join(path)}"',
        )
        return [Step(lambda: before.append(count())), removal]

    def _check_valid_without(self, path: Path, validator: Document) -> None:
        options = self._description.options or {}
        level = options.get("validationLevel")
        if not validator or level == "off" or options.get("validationAction") == "warn":
            return
        checked = [updates.exists(path, True), validator if level == "moderate" else {}]
        key = dotted(path)
        stages = [{"$project": {key: 0}}] if key else updates.as_pipeline([(path, REMOVE)])
        refused = [{"$match": {"$nor": [validator]}}, {"$limit": 1}]
        with contextlib.suppress(Refusal):
            for document in self.find({"$and": checked}, *stages, *refused):  # type: ignore[arg-type]
                raise IntegrityError(
                    f"The collection's validator refuses the document with _id {id_text(document)}"
                    f' without "{".".join(path)}"; change the document or the validator first.'
                )


def _removal(path: Path) -> Document | list[Document]:
    values = [(path, REMOVE)]
    return updates.with_operators(values) or updates.as_pipeline(values)
