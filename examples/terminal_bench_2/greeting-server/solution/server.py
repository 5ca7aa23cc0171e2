import os
from http.server import BaseHTTPRequestHandler, HTTPServer


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Hello, {self.path.removeprefix('/hello/')}!".encode())


server = HTTPServer(("127.0.0.1", 8080), Greeter)
# The parent ends once the port is open, and the child serves.
if not os.fork():
    server.serve_forever()
