"""h11, which is strict about every byte, against the http_echo example."""
import socket
import sys

import h11

host, port = sys.argv[1].rsplit(":", 1)
stream = socket.create_connection((host, int(port)), timeout=30)
connection = h11.Connection(h11.CLIENT)


def send_events(*events):
    for event in events:
        stream.sendall(connection.send(event))


def receive_event():
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(stream.recv(65536))
    return event


def create_request(method, *headers):
    return h11.Request(method=method, target="/", headers=[("Host", host), *headers])


def read_response():
    status, body = receive_event().status_code, b""
    while not isinstance(event := receive_event(), h11.EndOfMessage):
        body += event.data
    return status, body


send_events(create_request("HEAD"), h11.EndOfMessage())
assert read_response() == (200, b"")
connection.start_next_cycle()

send_events(create_request("POST", ("Transfer-Encoding", "chunked"), ("Expect", "100-continue")))
assert receive_event().status_code == 100
send_events(h11.Data(data=b"a"), h11.Data(data=b"b"), h11.EndOfMessage(headers=[("Sum", "2")]))
assert read_response() == (200, b"ab")
connection.start_next_cycle()

send_events(create_request("GET", ("Connection", "close")), h11.EndOfMessage())
assert read_response() == (200, b"")
assert isinstance(receive_event(), h11.ConnectionClosed)
