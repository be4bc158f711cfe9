"""The steps that create, rename and drop collections, and that change their validators."""

import functools
import secrets
from typing import Any

from bson import json_util
from pymongo.collection import Collection
from pymongo.errors import CollectionInvalid, OperationFailure

from mongosql.catalog.server import CollectionInfo
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.mongo_client import tracker_of
from mongosql.scan.client.refusals import Refusal
from mongosql.writes.ddl.runner import NameTaken, Step

RENAME = "renameCollection"
_NAMESPACE_EXISTS = 48
# MongoDB's defaults. collMod writes them into the options, and no undo could take them out again.
_VALIDATION: dict[str, Any] = {"validationLevel": "strict", "validationAction": "error"}


def temporary_name(purpose: str) -> str:
    return f"_mongosql_{purpose}_{secrets.token_hex(8)}"


def _listed(collection: Collection[Any]) -> Document:
    """What the primary's listCollections says now. It is empty if there is no such collection."""
    return dict(next(collection.database.list_collections(filter={"name": collection.name}), {}))


def create_collection(collection: Collection[Any], validator: Document) -> Step:
    """On a server without `$jsonSchema`, the table's mapping alone has the constraints."""

    def create(**options: Any) -> None:
        try:
            collection.database.create_collection(collection.name, **options)
        except (CollectionInvalid, OperationFailure) as error:
            if isinstance(error, OperationFailure) and error.code != _NAMESPACE_EXISTS:
                raise
            raise NameTaken(f'The table "{collection.full_name}" exists already.') from None

    def apply() -> None:
        try:
            with tracker_of(collection.database.client).using(lambda: {"$jsonSchema", "validator"}):
                create(validator=validator, **_VALIDATION)
        except Refusal:
            create()

    advice = f'drop the collection "{collection.name}"'
    return Step(apply, collection.drop, lambda: bool(_listed(collection)), advice)


def drop_collection(collection: Collection[Any], description: CollectionInfo) -> Step:
    """Only a view can be created again."""
    name = collection.name
    undo = None
    advice = f'drop the collection "{name}"'
    if description.kind == "view" and (options := description.options):
        undo = functools.partial(collection.database.create_collection, name, **options)
        advice = f'create the view "{name}" with {json_util.dumps(options)}'
    # With these settings, PyMongo drops the state collections of Queryable Encryption too.
    drop = functools.partial(collection.drop, encrypted_fields=description.encrypted_fields)
    return Step(drop, undo, lambda: not _listed(collection), advice)


def rename_collection(old: Collection[Any], name: str) -> Step:
    """A client that writes to the old name creates it anew, so the UUID tells what was renamed."""
    new = old.database[name]
    before: Document = {}

    def apply() -> None:
        before.update(_listed(old))
        with tracker_of(old.database.client).using(RENAME):
            old.rename(name)

    def has_effect() -> bool:
        return bool(before) and _listed(new) == before | {"name": name}

    advice = f'if there is a collection "{name}", rename it to "{old.name}"'
    return Step(apply, lambda: new.rename(old.name), has_effect, advice)


def replace_collection(new: Collection[Any], name: str) -> Step:
    """Rename a collection over another, which is dropped in the same moment."""

    def apply() -> None:
        try:
            with tracker_of(new.database.client).using(RENAME):
                if _listed(new):
                    new.rename(name, dropTarget=True)
        except Refusal as refusal:
            hint = ", with which a table is replaced safely; drop the table and then create it"
            raise Refusal.of(RENAME, hint) from refusal

    advice = f'if there is a collection "{new.name}", rename it to "{name}"'
    return Step(apply, None, lambda: not _listed(new), advice)


def change_validator(collection: Collection[Any], before: Document, after: Document) -> list[Step]:
    def set_to(validator: Document) -> None:
        with tracker_of(collection.database.client).using("collMod"):
            collection.database.command("collMod", collection.name, validator=validator)

    def has_effect() -> bool:
        return bool(_listed(collection).get("options", {}).get("validator", {}) != before)

    advice = f"set the validator {json_util.dumps(before)}"
    step = Step(lambda: set_to(after), lambda: set_to(before), has_effect, advice)
    return [step] if after != before else []
