"""Runs a file of T-SQL in pymssql's usual transaction, and fails at its first error."""

import sys
from pathlib import Path

import pymssql

port, token, path = sys.argv[1:]

with pymssql.connect("127.0.0.1", "anyone", token, "jobdb", port=port) as connection:
    cursor = connection.cursor()
    for batch in Path(path).read_text().split("\nGO\n"):
        cursor.execute(batch)
        while cursor.nextset():
            pass
    connection.commit()
