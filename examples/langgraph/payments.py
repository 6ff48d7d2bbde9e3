"""A payment service to try the example against. It takes whatever it is sent, so a repeated request would show."""

import itertools
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

ids = itertools.count(1)


class Payments(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        hold = {"id": next(ids), **json.loads(self.rfile.read(int(self.headers["content-length"])))}
        print(f"held {json.dumps(hold)}", flush=True)
        self.send_response(201)
        self.end_headers()
        self.wfile.write(json.dumps(hold).encode())


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8788), Payments)
print(f"taking payments at http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
