"""lineitem as tuples and as a pandas frame, beside Arrow and DataFrame(list(find()))."""

import harness
import pandas as pd
import pymongo
import sqlalchemy

import mongosql

SQL = "SELECT * FROM lineitem"


def main():
    options = harness.arguments(__doc__).parse_args()
    with harness.server(options) as uri, pymongo.MongoClient(uri) as client:
        database = client[harness.load_tpch(uri, options.scale)]
        url = sqlalchemy.make_url(uri.replace("mongodb", "mongosql", 1)).set(database=database.name)
        with (
            mongosql.connect(uri, database.name) as ours,
            sqlalchemy.create_engine(url).connect() as theirs,
        ):
            rows = {
                "fetch_arrow_table()": lambda: ours.execute(SQL).fetch_arrow_table(),
                "fetchall()": lambda: ours.execute(SQL).fetchall(),
            }
            frames = {
                "DataFrame(list(find()))": lambda: pd.DataFrame(list(database.lineitem.find())),
                "cursor.df()": lambda: ours.execute(SQL).df(),
                "pandas.read_sql": lambda: pd.read_sql(SQL, theirs),
            }
            for contenders in (rows, frames):
                harness.report(harness.race(contenders, options.runs), next(iter(contenders)))


if __name__ == "__main__":
    main()
