"""Serves the current folder on loopback, in byte ranges. Its argument is how it misbehaves.

It needs a process of its own, since GDAL holds the interpreter's lock during some requests.
"""

import http.server
import sys
import time
from pathlib import Path

fault, times = sys.argv[1], int(sys.argv[2])


class Ranges(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global times
        name, _, query = self.path.removeprefix("/bucket").removeprefix("/").partition("?")
        if not Path(name).is_file():
            return self.send_error(403 if query else 404)
        content = Path(name).read_bytes()
        first, last = map(int, self.headers.get("Range", f"=0-{len(content)}").split("=")[1].split("-"))
        part = content[first : last + 1]
        is_aimed_at = name.endswith(".msk") if fault == "no-mask" else self.command == "GET" and first > 0
        fails = times > 0 and is_aimed_at
        times -= fails
        if fails and fault == "busy":
            return self.send_error(503)
        if fails and fault == "no-mask":
            return None
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(part[:100] if fails else part)
        if fails and fault == "stall":
            print("stalled", flush=True)
            time.sleep(600)

    do_HEAD = do_GET


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port, flush=True)
server.serve_forever()
