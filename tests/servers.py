"""Object stores on 127.0.0.1."""

import random
import socket
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def files_of(folder):
    return [(path.relative_to(folder).as_posix(), path.read_bytes()) for path in folder.rglob("*") if path.is_file()]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def http_server(folder, delay=0.0, failures=0.0):
    """Yields the address and the list of statuses sent."""
    chance, statuses = random.Random(0), []

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            time.sleep(delay)
            return self.send_error(503) if chance.random() < failures else super().send_head()

        def log_request(self, code="-", size="-"):
            statuses.append((self.path, int(code)))

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", statuses
        finally:
            server.shutdown()
