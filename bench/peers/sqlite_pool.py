"""sqlite_pool.py NAMES SQL: queries SQLite files, with a process for each core."""

import sqlite3
import sys
from multiprocessing import Pool


def answer(path: str) -> str:
    database = sqlite3.connect(path, isolation_level=None)
    count, total = database.execute(sys.argv[2]).fetchone()
    database.close()
    return f"{count},{total}"


if __name__ == "__main__":
    with open(sys.argv[1]) as names, Pool() as pool:
        print("\n".join(pool.map(answer, names.read().splitlines(), chunksize=16)))
