"""Opens an example's page in headless Chromium, sends its form, and prints its log."""
import itertools
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

from websockets.sync.client import connect

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --no-proxy-server
    --disable-background-networking --disable-component-update --remote-debugging-port=0""".split()
FLAGS.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
if os.geteuid() == 0:
    FLAGS.append("--no-sandbox")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was not met in 60 s"
        time.sleep(0.05)
    return result


def submit_form(debugger):
    request_ids = itertools.count()

    def call(method, session=None, **params):
        request = {"id": next(request_ids), "method": method, "params": params}
        debugger.send(json.dumps(request | ({"sessionId": session} if session else {})))
        while (response := json.loads(debugger.recv(60))).get("id") != request["id"]:
            pass
        return response.get("result", {})

    def evaluate(code):
        return call("Runtime.evaluate", page, expression=code).get("result", {}).get("value")

    target = call("Target.createTarget", url=f"http://{sys.argv[1]}/")
    page = call("Target.attachToTarget", flatten=True, **target)["sessionId"]
    wait_until(lambda: evaluate("log.children.length == 1"))
    evaluate("document.forms[0][0].value = 'héllo'; document.forms[0].requestSubmit()")
    wait_until(lambda: evaluate("log.children.length == 2"))
    sys.stdout.buffer.write(evaluate("log.innerText").encode())


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
    command = ["chromium", *FLAGS, f"--user-data-dir={profile}", "about:blank"]
    browser = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        port_file = pathlib.Path(profile, "DevToolsActivePort")
        port, path = wait_until(lambda: port_file.exists() and port_file.read_text().split())
        with connect(f"ws://127.0.0.1:{port}{path}", proxy=None, open_timeout=60) as debugger:
            submit_form(debugger)
    finally:
        browser.terminate()
        browser.wait()
