"""Questions on nested documents against hand-written pipelines, nearby and over a slow link."""

import contextlib
import re
import statistics

import harness
import nested_data
import pymongo
import slowlink
from nested_questions import QUESTIONS, VIEW

import mongosql

MEGABITS, ROUND_TRIP = 200, 0.02


def comparable(rows):
    def plain(value):
        return float(f"{value:.9g}") if isinstance(value, int | float) else value

    return sorted((tuple(map(plain, row)) for row in rows), key=repr)


def multiples(uri, names, runs):
    """Yields each question's name, and its time as a multiple of the pipeline's."""
    with contextlib.closing(mongosql.connect(uri, nested_data.NAME)) as connection:
        tickets = pymongo.MongoClient(uri)[nested_data.NAME].tickets
        connection.execute(VIEW)
        for name in names:
            sql, pipeline = QUESTIONS[name]
            contenders = {
                "mongosql": lambda sql=sql: connection.execute(sql).fetchall(),
                "pipeline": lambda p=pipeline: [d.values() for d in tickets.aggregate(p)],
            }
            ours, theirs = (comparable(contender()) for contender in contenders.values())
            assert ours == theirs, f"{name}: the rows differ"
            seconds = harness.race(contenders, runs, warm_up=0)
            multiple = seconds["mongosql"] / seconds["pipeline"]
            print(f"  {name:<40}{seconds['mongosql']:8.4f} s{multiple:7.2f} x", flush=True)
            yield multiple
        tickets.database.client.close()


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--questions", default="", help="a regular expression for their names")
    options = parser.parse_args()
    names = [name for name in QUESTIONS if re.search(options.questions, name)]
    with harness.server(options) as uri:
        nested_data.load(uri)
        port = pymongo.uri_parser.parse_uri(uri)["nodelist"][0][1]
        with slowlink.proxy(port, MEGABITS, ROUND_TRIP) as far_port:
            links = {"Loopback": uri, "The slow link": uri.replace(f":{port}", f":{far_port}")}
            for link, address in links.items():
                print(link)
                mean = statistics.geometric_mean(multiples(address, names, options.runs))
                print(f"  {'Geometric mean':<50}{mean:7.2f} x")


if __name__ == "__main__":
    main()
