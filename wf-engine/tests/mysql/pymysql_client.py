"""Drives the mysql_server or mysql_proxy example with PyMySQL: ROLE PORT."""

import ctypes
import sys

import pymysql

role, port = sys.argv[1], int(sys.argv[2])


def connect(password="demo", **options):
    return pymysql.connect(
        host="127.0.0.1", port=port, user="demo", password=password, read_timeout=30, **options
    )


def fetch_rows(connection, sql, params=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall())


def get_error_code(action):
    try:
        action()
    except pymysql.MySQLError as error:
        return error.args[0]


def get_prepared_dimensions(sql):
    """Columns and rows of a statement run by MariaDB's C library, as PyMySQL never prepares."""
    lib = ctypes.CDLL("libmariadb.so.3")
    lib.mysql_init.restype = lib.mysql_stmt_init.restype = ctypes.c_void_p
    lib.mysql_real_connect.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(lib.mysql_init(None))
    assert lib.mysql_real_connect(connection, b"127.0.0.1", b"demo", b"demo", None, port, None, ctypes.c_ulong(0))
    statement = ctypes.c_void_p(lib.mysql_stmt_init(connection))
    assert lib.mysql_stmt_prepare(statement, sql, ctypes.c_ulong(len(sql))) == 0
    assert lib.mysql_stmt_execute(statement) == 0
    assert lib.mysql_stmt_store_result(statement) == 0
    return lib.mysql_stmt_field_count(statement), lib.mysql_stmt_num_rows(statement)


assert get_error_code(lambda: connect("wrong")) == 1045
db = connect()
db.ping(reconnect=False)
assert get_error_code(lambda: fetch_rows(db, "nonsense")) == 1064

if role == "server":
    db.select_db("any")
    assert get_prepared_dimensions(b"SELECT * FROM planets") == (4, 4)
    assert fetch_rows(db, "SELECT * FROM planets WHERE id = %s", (2,)) == [(2, "Venus", 0.72, None)]
    assert fetch_rows(db, "SELECT * FROM numbers LIMIT 2500") == [(n,) for n in range(2500)]
else:
    db.select_db("shop")
    other = connect(database="shop", autocommit=True)
    raw = bytes(range(256))
    fetch_rows(db, "INSERT INTO t VALUES (%s, %s)", (raw, "😀"))
    assert fetch_rows(db, "SELECT * FROM t") == [(raw, "😀")]
    assert fetch_rows(other, "SELECT * FROM t") == []
    db.commit()
    assert len(fetch_rows(other, "SELECT * FROM t")) == 1
    assert get_error_code(lambda: fetch_rows(db, "SELECT 1; SELECT 2")) == 1064
    # This waits for the proxy to roll back for the disconnected client.
    fetch_rows(db, "DELETE FROM t")
    db.close()
    assert len(fetch_rows(other, "SELECT * FROM t FOR UPDATE")) == 1
print("ok")
