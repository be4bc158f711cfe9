"""lineitem as a pandas frame, by cursor.df() and by read_sql, beside DataFrame(list(find()))."""

import harness
import pandas as pd
import pymongo
import sqlalchemy

import mongosql

SQL = "SELECT * FROM lineitem"


def main():
    parser = harness.arguments(__doc__)
    parser.set_defaults(runs=3)
    options = parser.parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        url = sqlalchemy.make_url(uri.replace("mongodb", "mongosql", 1)).set(database=database.name)
        with (
            mongosql.connect(uri, database.name) as ours,
            sqlalchemy.create_engine(url).connect() as theirs,
        ):
            contenders = {
                "DataFrame(list(find()))": lambda: pd.DataFrame(list(database.lineitem.find())),
                "cursor.df()": lambda: ours.execute(SQL).df(),
                "pandas.read_sql": lambda: pd.read_sql(SQL, theirs),
            }
            seconds = harness.race(contenders, options.runs, warm_up=0)
    for name, taken in seconds.items():
        print(
            f"  {name:<26}{taken:7.3f} s{seconds['DataFrame(list(find()))'] / taken:7.1f} x as fast"
        )


if __name__ == "__main__":
    main()
