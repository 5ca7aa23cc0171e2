"""Runs inside the sandbox, and passes a port of its loopback on to the proxy's Unix socket.

It takes the socket's path, prints the port, and goes on in the background.
"""

import os
import socket
import sys
from contextlib import suppress
from threading import Thread


def main(path: str) -> None:
    # A socket's whole path may be too long to connect to.
    folder, _, name = path.rpartition("/")
    os.chdir(folder)
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)
    print(listener.getsockname()[1], flush=True)
    if os.fork():
        os._exit(0)
    while True:
        Thread(target=_forward, args=[listener.accept()[0], name]).start()


def _forward(client: socket.socket, path: str) -> None:
    with suppress(OSError), client, socket.socket(socket.AF_UNIX) as proxy:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy.connect(path)
        upload = Thread(target=_copy, args=[client, proxy])
        upload.start()
        _copy(proxy, client)
        upload.join()


def _copy(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(sys.argv[1])
