"""A server on the loopback address that gives out a folder's files, or fails in a chosen way."""

import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

FAILURES = ("refused", "silent", "error", "garbage", "no http")
# A proxy would take the requests elsewhere.
DIRECT = {"no_proxy": "127.0.0.1"}


@contextmanager
def serving(folder, failure=None):
    """Gives the URL, and a list of the paths that were asked for."""
    asked = []
    ended = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def log_message(self, *_):
            pass

        def do_GET(self):
            asked.append(self.path)
            if failure == "silent":
                ended.wait()
            elif failure == "error":
                self.send_error(503)
            elif failure == "garbage":
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 14\r\n\r\nPlease log in.")
            elif failure == "no http":
                self.wfile.write(b"\x01\x02\x03\r\n\r\n")
            else:
                super().do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        # A port that is bound, but not listened on, refuses connections and stays this test's own.
        server.server_bind()
        if failure != "refused":
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            ended.set()
            if failure != "refused":
                server.shutdown()
