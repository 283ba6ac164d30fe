"""websockets against the websocket_chat example."""
import sys

from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect


def join_chat():
    member = connect(f"ws://{sys.argv[1]}/chat", proxy=None, open_timeout=30, close_timeout=30)
    assert member.recv(30).startswith("* welcome")
    return member


first, second = join_chat(), join_chat()
for sent, expected in [("é", "é"), (bytes(65536), bytes(65536)), (["in ", "parts"], "in parts")]:
    first.send(sent)
    assert first.recv(30) == second.recv(30) == expected
assert first.ping(b"there?").wait(30)
first.close(4000, "done")
assert (first.close_code, first.close_reason) == (4000, "done")

try:
    second.send(bytes(65537))
    sys.exit(f"got {len(second.recv(30))} bytes, over the limit")
except ConnectionClosedError as error:
    assert error.rcvd.code == 1009 and "max_message_bytes" in error.rcvd.reason
