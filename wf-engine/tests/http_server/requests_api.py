"""requests against the rest_api example."""
import sys

import requests

base = f"http://{sys.argv[1]}"
session = requests.Session()
session.trust_env = False


def send_request(method, path, **options):
    return session.request(method, base + path, timeout=30, **options)


lines = send_request("GET", "/events", stream=True).iter_lines(chunk_size=None)
created = send_request("POST", "/notes", json={"text": "é & milk"})
note = created.json()
assert (created.status_code, note["text"]) == (201, "é & milk")
assert len(created.headers["X-Request-Id"]) == 32
events = (line.decode() for line in lines if line not in (b"", b":"))
assert [next(events), next(events)] == ["event: created", "data: é & milk"]

path = created.headers["Location"]
assert send_request("GET", path).json() == note
assert send_request("GET", "/notes", params={"containing": "é &"}).json() == [note]
assert send_request("GET", "/notes", params={"containing": "tea"}).json() == []
for response, field in [
    (send_request("GET", "/notes?limit=many"), "limit"),
    (send_request("GET", "/notes/first"), "id"),
    (send_request("POST", "/notes", json={"text": 1}), "text"),
]:
    assert response.status_code == 400 and f" {field}: " in response.text, response.text
assert send_request("PUT", path).headers["Allow"] == "DELETE, GET, HEAD, OPTIONS"
assert [send_request("DELETE", path).status_code for _ in range(2)] == [204, 404]
assert next(events) == "event: removed"
