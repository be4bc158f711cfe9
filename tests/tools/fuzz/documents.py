"""Any bytes, as JSON and as BSON, give the references' outcomes, and no fault in memory."""

import random
import sys
from pathlib import Path

import atheris
from fuzz.sanitized import import_sanitized


def main():
    import_sanitized()
    import random_bson
    from test_json import check_bson, check_json

    def check(data):
        check_json(data.decode(errors="replace"))
        check_bson((len(data) + 5).to_bytes(4, "little") + data + b"\0")

    for seed in range(200):
        chance = random.Random(seed)
        document = random_bson.document({"a": random_bson.maker(chance)(chance)})
        Path(sys.argv[1], f"bson-{seed}").write_bytes(document[4:-1])
        Path(sys.argv[1], f"json-{seed}").write_bytes(check_bson(document))
    Path(sys.argv[1], "escapes").write_text(
        r'{"\ud83d\ude00\n":[{"$date":"2024-02-29T23:59:59.5Z"},-1e3]}'
    )
    atheris.Setup([*sys.argv, "-max_len=1000", "-rss_limit_mb=4096"], check)
    atheris.Fuzz()


main()
