"""private_mirror.py IP:PORT KEYS: serves the current folder over TLS, to those who log in."""

import base64
import ssl
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "builder", "heron@42/$HOME"


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def send_head(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}":
            return super().send_head()
        return self.send_error(401)


if __name__ == "__main__":
    (host, port), keys = sys.argv[1].split(":"), sys.argv[2]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{keys}/tls.crt", f"{keys}/tls.key")
    server = ThreadingHTTPServer((host, int(port)), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.serve_forever()
