"""Opens PyMongo's client so that no error shows a password."""

import re
from collections.abc import Mapping
from typing import Any

from pymongo import common
from pymongo.errors import ConfigurationError, InvalidName

from mongosql.errors import InterfaceError, OperationalError, suggestion
from mongosql.options import Options
from mongosql.scan.client.mongo_client import Client

_CLIENT_ARGUMENTS = ("port", "connect")
_PASSWORD = re.compile(r"^[^/]*//[^:]*:(.+)@|(?:password|token|secret)[=:]([^&,]+)", re.IGNORECASE)


def open_client(uri: str, options: Mapping[str, Any]) -> Client:
    if not isinstance(uri, str):
        raise InterfaceError("connect() takes a MongoDB URI such as mongodb://localhost/shop.")
    for name in options:
        if name.lower() not in common.VALIDATORS and name not in _CLIENT_ARGUMENTS:
            known = [*Options.__annotations__, *common.VALIDATORS]
            raise InterfaceError(f'There is no option "{name}"{suggestion(name, known)}')
    try:
        return Client(uri, **options)
    except (ConfigurationError, InvalidName, ValueError, TypeError, OSError) as error:
        message = str(error)
        if type(error.__context__).__module__.startswith("dns."):
            raise OperationalError(f"Cannot reach MongoDB: {message.rstrip('.')}.") from None
    # A password that breaks the URI's syntax comes back in pieces, so no piece may stay.
    secrets = [a or b for a, b in _PASSWORD.findall(uri)]
    secrets += [str(value) for name, value in options.items() if "password" in name.lower()]
    if any(re.search("[:/?#@]", secret) for secret in secrets[:1]) and "@" in uri:
        message = "a user name or password must be percent-encoded, as by urllib.parse.quote_plus"
    for secret in secrets:
        message = message.replace(secret, "***")
    raise InterfaceError(f"The URI or an option is not valid: {message.rstrip('.')}.")
