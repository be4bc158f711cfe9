"""Where an export's files go: a folder, or a prefix in S3."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Protocol

from mongosql.errors import OperationalError, ProgrammingError
from mongosql.extras import require


class ExportDestination(Protocol):
    """The place to which `export` writes its files: a folder or an S3 prefix."""

    def names(self) -> list[str]: ...

    def create(self, name: str) -> contextlib.AbstractContextManager[IO[bytes]]:
        """The file is whole and durable when the block ends."""

    def move(self, name: str, to: str) -> None:
        """It is no error if another has made this move."""

    def remove(self, name: str) -> None: ...


def destination(text: str) -> ExportDestination:
    scheme, separator, rest = text.partition("://")
    if separator and scheme != "s3":
        raise ProgrammingError(f"An export goes to a folder or to s3://, not to {scheme}://.")
    return _Bucket(rest) if separator else _Folder(Path(text))


class _Folder:
    """An export destination on the local file system."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._translated():
            path.mkdir(parents=True, exist_ok=True)

    def names(self) -> list[str]:
        with self._translated():
            return os.listdir(self._path)

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        with self._translated():
            with (self._path / name).open("wb") as out:
                yield out
                out.flush()
                os.fsync(out.fileno())
            self._sync()

    def move(self, name: str, to: str) -> None:
        with self._translated():
            try:
                (self._path / name).replace(self._path / to)
            except FileNotFoundError:
                if not (self._path / to).exists():
                    raise
            self._sync()

    def remove(self, name: str) -> None:
        with self._translated():
            (self._path / name).unlink(missing_ok=True)

    def _sync(self) -> None:
        """A file's name is kept in its folder, which only POSIX lets one open."""
        if os.name == "posix":
            descriptor = os.open(self._path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OperationalError(
                f"Cannot write {error.filename or self._path}: {error.strerror or error}."
            ) from error


class _Bucket:
    """An export destination under a prefix of an S3 bucket."""

    def __init__(self, location: str) -> None:
        self._bucket, _, folder = location.partition("/")
        self._prefix = f"{folder.rstrip('/')}/" if folder else ""
        with self._translated():
            self._client = require("boto3", "aws").Session().client("s3")

    def names(self, start: str = "") -> list[str]:
        with self._translated():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix + start, Delimiter="/"
            )
            keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        return [key.removeprefix(self._prefix) for key in keys]

    @contextlib.contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        with self._translated(), tempfile.TemporaryFile() as out:
            yield out
            out.seek(0)
            self._client.upload_fileobj(out, self._bucket, self._prefix + name)

    def move(self, name: str, to: str) -> None:
        source = {"Bucket": self._bucket, "Key": self._prefix + name}
        with self._translated():
            try:
                self._client.copy(source, self._bucket, self._prefix + to)
            except self._client.exceptions.ClientError:
                if to not in self.names(to):
                    raise
        self.remove(name)

    def remove(self, name: str) -> None:
        with self._translated():
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        failures = require("botocore.exceptions", "aws")
        try:
            yield
        except (failures.BotoCoreError, failures.ClientError, OSError) as error:
            raise OperationalError(
                f"Cannot write to s3://{self._bucket}/{self._prefix}: {str(error).rstrip('.')}."
            ) from error
