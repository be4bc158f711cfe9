"""Any bytes give the compiled decoder the reference's outcome, and no fault in memory."""

import ctypes
import sys
from pathlib import Path

import atheris
import bson
from fuzz.sanitized import import_sanitized


def main():
    import_sanitized()
    from test_decoder import LEAVES, SAMPLES, outcome

    from mongosql import schema
    from mongosql.scan.bson import decoder, reference
    from mongosql.scan.bson.layout import RowLayout
    from mongosql.schema import Field

    def wrapped(leaf):
        pair = schema.struct([Field("x", ("a",), leaf), Field("y", ("b", "0"), leaf)])
        return [
            leaf,
            schema.list_of(leaf),
            schema.map_of(leaf),
            pair,
            schema.list_of(schema.map_of(pair)),
        ]

    layouts = [
        RowLayout(schema.struct([Field("a", ("a",), type)]))
        for leaf in LEAVES
        for type in wrapped(leaf)
    ]
    decoders = [(decoder.decoder(layout, True), decoder.row_decoder(layout)) for layout in layouts]

    def check(data):
        """A byte picks the type, and a byte says how much of the framing is made right."""
        number, framing, body = data[:1] or b"\0", (data[1:2] or b"\0")[0] % 3, data[2:]
        for _ in range(framing):
            body = b"\x030\0" * (_ > 0) + body
            body = (len(body) + 5).to_bytes(4, "little") + body + b"\0"
        # With no spare byte after it, so that the sanitizer sees a read past the end.
        exact = (
            memoryview((ctypes.c_uint8 * len(body)).from_buffer_copy(body)).cast("B")
            if body
            else b""
        )
        at = number[0] % len(layouts)
        expected = outcome(reference.decode(layouts[at], body, True))
        assert outcome(decoders[at][0](exact)) == expected
        if decoders[at][1](exact) is not None:
            assert expected != "corrupt"

    for number in range(len(layouts)):
        for place, value in enumerate(SAMPLES):
            shaped = [
                value,
                [value],
                {"k": value},
                {"a": value, "b": [value]},
                [{"k": {"a": value}}],
            ][number % 5]
            seed = bytes([number, 2]) + bson.encode({"a": shaped})[4:-1]
            Path(sys.argv[1], f"seed-{number}-{place}").write_bytes(seed)
    atheris.Setup([*sys.argv, "-max_len=600"], check)
    atheris.Fuzz()


main()
