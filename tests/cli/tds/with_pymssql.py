"""Uses an agent as a script would, and prints the jobs that are left."""

import sys
from collections.abc import Callable
from datetime import datetime
from uuid import UUID

import pymssql
from pymssql._mssql import MSSQLException

port, token = sys.argv[1:]


def connect(**options: object) -> pymssql.Connection:
    return pymssql.connect("127.0.0.1", "anyone", token, "jobdb", port=port, **options)


def failure_of(action: Callable[..., object], *arguments: object) -> str:
    try:
        action(*arguments)
    except (pymssql.Error, MSSQLException) as error:
        return str(error)
    raise AssertionError(f"{action} succeeded")


connection = connect()
cursor = connection.cursor()
start = datetime(2031, 2, 3, 4, 5, 6)
arguments = ("committed", "it's é 🦀", False, "Hours", 2, start, None, pymssql.output(str))
job_id = cursor.callproc("jobs.sp_add_job", arguments)[-1]
connection.commit()

columns = "job_id, description, enabled, schedule_interval_count, schedule_start_time"
cursor.execute(
    f"select {columns} from jobs.jobs where job_name = %s and schedule_start_time = %s", ("committed", start)
)
assert cursor.fetchall() == [(UUID(str(job_id)), "it's é 🦀", False, 2, start)]
assert cursor.rowcount == 1
connection.rollback()

assert "50000" in failure_of(cursor.execute, "exec jobs.sp_add_job 'committed'")
assert "50000" in failure_of(cursor.callproc, "jobs.sp_add_job", ("committed",))
connection.rollback()

cursor.execute("exec jobs.sp_add_job 'kept'")
assert "ROLLBACK" in failure_of(connection.rollback)
connection.commit()

# The next statement cancels what is left unread.
cursor.execute("select 1; select replicate(cast('x' as nvarchar(max)), 100000); waitfor delay '00:10'")
cursor.execute("select 1; select 2")
assert (cursor.fetchall(), cursor.nextset(), cursor.fetchall()) == ([(1,)], 1, [(2,)])

cursor.execute("exec jobs.sp_add_job 'unsaid'")
connection.close()

cursor = connect(autocommit=True, as_dict=True).cursor()
cursor.execute("select job_name from jobs.jobs order by job_name")
print(*(row["job_name"] for row in cursor))
