"""A stand-in API for the guides. Prints its port, then serves in the background until /quit or an idle hour."""

import os
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        known = self.headers["Authorization"] == "Bearer demo_4f9XkQ27mZp81LwT"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"bye\n" if self.path == "/quit" else b"logged in\n" if known else b"anonymous\n")
        if self.path == "/quit":
            os._exit(0)

    do_DELETE = do_GET


class Server(HTTPServer):
    timeout = 3600

    def handle_timeout(self) -> None:
        os._exit(0)


server = Server(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
if os.fork() == 0:
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    while True:
        server.handle_request()
