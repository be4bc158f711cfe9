"""Lists a bridge's tables through ODBC, runs a prepared statement, and prints the results as JSON.

It has a process of its own, since a driver needs newer system libraries than those of pyarrow.
"""

import json
import sys
from datetime import date

import pyodbc

settings, database, query = sys.argv[1:]
cursor = pyodbc.connect(settings).cursor()
dated = "SELECT {fn YEAR(placed)} FROM orders WHERE placed < {d '2024-02-01'}"
found = {
    "tables": [row.table_name for row in cursor.tables(catalog=database)],
    "columns": {row[3]: row[5].lower() for row in cursor.columns("orders")},
    "key": [row.column_name for row in cursor.primaryKeys("orders")],
    "indexes": sorted(row.column_name for row in cursor.statistics("orders")),
    "rows": list(map(list, cursor.execute(query, "Zoë", 2.5, date(2024, 3, 1)))),
    "year": cursor.execute(dated).fetchval(),
}
print(json.dumps(found))
