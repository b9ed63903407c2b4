"""What `gatelab serve` costs: the time that a save takes, and a program's latency and throughput with and without it."""

import contextlib
import http.client
import http.server
import itertools
import os
import re
import signal
import ssl
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import workload

ROUTES = Path("routes.yaml")
MIB = bytes(1 << 20)
LARGE_MIB = 256


class Program(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        parts = [MIB] * LARGE_MIB if self.path.endswith("/large") else [b"own"]
        self.send_response(200)
        self.send_header("content-length", str(sum(map(len, parts))))
        self.end_headers()
        for part in parts:
            self.wfile.write(part)

    def log_message(self, *_: object) -> None:
        pass


def manifests(first_backend: str) -> str:
    listener = {"name": "https", "protocol": "HTTPS", "port": 443, "tls": {"certificateRefs": [{"name": "edge"}]}}
    return workload.many_routes(100, first_backend=first_backend, listener=listener)


@contextlib.contextmanager
def serving() -> Iterator[tuple[http.client.HTTPConnection, http.client.HTTPConnection]]:
    """Serves 100 routes, with a program as the Service app-1. Yields connections to app-0.test and to the program."""
    program = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Program)
    threading.Thread(target=program.serve_forever, daemon=True).start()
    command = [os.environ["GATELAB_BIN"], "serve", ROUTES, "--provider", "local", "--to", f"app-1={program.server_port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            lines = process.stdout or iter([])
            shown = "".join(itertools.takewhile(lambda line: "waiting for requests" not in line, lines))
            threading.Thread(target=list, args=[lines], daemon=True).start()
            [(port, authority)] = re.findall(r"page and proxy +\S+:(\d+)\n.*\nCA +(\S+)", shown)
            trust = ssl.create_default_context(cafile=authority)
            through = http.client.HTTPSConnection("127.0.0.1", int(port), context=trust)
            through.set_tunnel("app-0.test")
            yield through, http.client.HTTPConnection("127.0.0.1", program.server_port)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
            program.shutdown()


def get(connection: http.client.HTTPConnection, path: str) -> bytes:
    connection.request("GET", path)
    return connection.getresponse().read()


def seconds_to_a_new_answer() -> float:
    ROUTES.write_text(manifests("app-0"))
    with serving() as (through, _):
        if get(through, "/app-0") == b"own":
            raise SystemExit("the program answered before the save")
        # Nobody saves sooner, and gatelab first reads the files once more.
        time.sleep(1)
        edited, began = manifests("app-1"), time.monotonic()
        ROUTES.write_text(edited)
        while get(through, "/app-0") != b"own":
            if time.monotonic() - began > 30:
                raise SystemExit("the save never went live")
            time.sleep(0.01)
        return time.monotonic() - began


def traffic() -> dict[str, float]:
    def seconds(connection: http.client.HTTPConnection, path: str, size: int) -> float:
        began = time.monotonic()
        if len(get(connection, path)) != size:
            raise SystemExit(f"{path} did not come from the program")
        return time.monotonic() - began

    ROUTES.write_text(manifests("app-1"))
    figures = {}
    with serving() as connections:
        for way, connection in zip(["through serve", "alone"], connections):
            figures[f"ms, {way}"] = 1000 * statistics.median(seconds(connection, "/app-0", 3) for _ in range(1000))
            figures[f"MiB/s, {way}"] = LARGE_MIB / seconds(connection, "/app-0/large", LARGE_MIB << 20)
    return figures
