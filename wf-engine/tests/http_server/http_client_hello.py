"""http.client against the http_hello example."""
import email.utils
import http.client
import sys

connection = http.client.HTTPConnection(sys.argv[1], timeout=30)
for method, expected in [("HEAD", b""), ("GET", b"Hello, world!\n")]:
    connection.request(method, "/")
    response = connection.getresponse()
    assert (response.status, response.will_close, response.read()) == (200, False, expected)
    assert email.utils.parsedate_to_datetime(response.getheader("Date")).tzinfo
