"""A package index on loopback, behind a password and a certificate authority of its own."""

import hashlib
import io
import json
import os
import ssl
import subprocess
import tarfile
import threading
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "builder", "dummy-index-password-7Qx"
BASIC = b64encode(f"{USER}:{PASSWORD}".encode()).decode()
MACHINE_SETTINGS = ("PIP_", "UV_", "NPM_", "NODE_", "COREPACK_", "GO", "CARGO_", "XDG_", "SSL_")
MACHINE_SETTINGS += ("REQUESTS_", "CURL_", "GIT_", "MAVEN_", "GRADLE_", "JAVA_TOOL", "NETRC")


def forget_the_machine(monkeypatch, home):
    for name in list(os.environ):
        if name.upper().startswith(MACHINE_SETTINGS) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NPM_CONFIG_GLOBALCONFIG", os.devnull)
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))


def make_certificates(folder):
    """Returns the authority's certificate, and a server's TLS context that it vouches for."""

    def issue(name, *more):
        new = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
        words = ["openssl", *new.split(), "-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
        subprocess.run(words, cwd=folder, check=True, capture_output=True)

    issue("authority", "-addext", "keyUsage=keyCertSign")
    issue(
        *("server", "-CA", "authority.pem", "-CAkey", "authority.key"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return folder / "authority.pem", context


@contextmanager
def private_index(context):
    """Yields `HOST:PORT`. It has a package named `inhouse` for pip, npm, Go and Cargo."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            allowed = self.headers["Authorization"] == f"Basic {BASIC}"
            body = pages.get(self.path, b"") if allowed else b""
            self.send_response((200 if body else 404) if allowed else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="index"')
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        address = f"127.0.0.1:{server.server_port}"
        pages = {
            path: page if isinstance(page, bytes) else page.encode()
            for path, page in _pages(f"https://{address}").items()
        }
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield address
        finally:
            server.shutdown()


def _pages(url):
    wheel, info = "inhouse-1.0-py3-none-any.whl", "inhouse-1.0.dist-info"
    package = {"name": "inhouse", "version": "1.0.0"}
    version = package | {"dist": {"tarball": f"{url}/npm/inhouse.tgz"}}
    manifest = '[package]\nname = "inhouse"\nversion = "1.0.0"\n'
    crate = _tar({"inhouse-1.0.0/Cargo.toml": manifest, "inhouse-1.0.0/src/lib.rs": ""})
    listed = {"name": "inhouse", "vers": "1.0.0", "deps": [], "features": {}}
    module = "corp.example/inhouse"
    return {
        "/simple/inhouse/": f'<a href="/{wheel}">{wheel}</a>',
        f"/{wheel}": _zip(
            {
                "inhouse.py": "ANSWER = 42\n",
                f"{info}/METADATA": "Metadata-Version: 2.1\nName: inhouse\nVersion: 1.0\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{info}/RECORD": "",
            }
        ),
        "/npm/inhouse": json.dumps({"name": "inhouse", "versions": {"1.0.0": version}}),
        "/npm/inhouse.tgz": _tar(
            {"package/package.json": json.dumps(package), "package/index.js": "exports.answer = 42"}
        ),
        "/cargo/config.json": json.dumps({"dl": f"{url}/crates", "auth-required": True}),
        "/cargo/in/ho/inhouse": json.dumps(listed | {"cksum": hashlib.sha256(crate).hexdigest()}),
        "/crates/inhouse/1.0.0/download": crate,
        f"/go/{module}/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"/go/{module}/@v/v1.0.0.mod": f"module {module}\n",
        f"/go/{module}/@v/v1.0.0.zip": _zip({f"{module}@v1.0.0/a.go": "package inhouse\n"}),
    }


def _zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()
