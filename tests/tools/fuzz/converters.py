"""Any Arrow batch becomes the reference's rows and documents, with no fault in memory."""

import random
import sys
from pathlib import Path

import atheris
from fuzz.sanitized import import_sanitized


def main():
    import_sanitized()
    import test_batch_encoder
    import test_python_rows

    def check(data):
        """Hypothesis makes its choices from the bytes."""
        for module in (test_batch_encoder, test_python_rows):
            module.test_any_batch.hypothesis.fuzz_one_input(data)

    for seed in range(50):
        Path(sys.argv[1], f"seed-{seed}").write_bytes(random.Random(seed).randbytes(4000))
    atheris.Setup([*sys.argv, "-max_len=4000", "-rss_limit_mb=4096"], check)
    atheris.Fuzz()


main()
