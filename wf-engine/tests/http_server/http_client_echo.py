"""http.client against the http_echo example."""
import http.client
import sys

connection = http.client.HTTPConnection(sys.argv[1], timeout=30)
large = bytes(range(256)) * 12_000
for method, body, expected in [
    ("GET", None, b""),
    ("POST", b"small", b"small"),
    ("PUT", large, large),
    ("PURGE", iter([b"in ", b"chunks"]), b"in chunks"),
]:
    connection.request(method, "/any/path?x=1", body)
    response = connection.getresponse()
    assert (response.status, response.will_close) == (200, False), method
    assert response.read() == expected, method

connection.request("POST", "/", bytes(17 << 20))
assert connection.getresponse().status == 413
