"""Stand-ins below HTTP: a listener that plays a function on each connection, and a SOCKS proxy."""

import select
import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def listening(serve):
    """Yields the host and port. `serve` gets each connection, which is closed when it returns."""

    def play(connection):
        with connection, suppress(OSError):
            serve(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=play, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


class Socks:
    """Versions 4a and 5. Whatever name it is asked for, it connects to that port on loopback."""

    def __init__(self, password=None):
        self.password = password
        self.names = []

    def __call__(self, client):
        def read(size):
            return client.recv(size, socket.MSG_WAITALL)

        greet = self._version_5 if read(1) == b"\x05" else self._version_4
        name, port = greet(read, client.sendall)
        self.names.append(name.decode())
        with socket.create_connection(("127.0.0.1", int.from_bytes(port))) as provider:
            other_end = {client: provider, provider: client}
            while True:
                for end in select.select(list(other_end), [], [])[0]:
                    if not (data := end.recv(65_536)):
                        return
                    other_end[end].sendall(data)

    def _version_4(self, read, write):
        port = read(7)[1:3]
        _user, name = (b"".join(iter(lambda: read(1), b"\0")) for _ in range(2))
        write(b"\x00\x5a" + bytes(6))
        return name, port

    def _version_5(self, read, write):
        def counted():
            return read(ord(read(1)))

        counted()  # the ways to sign in that the client offers
        write(b"\x05\x02" if self.password else b"\x05\x00")
        if self.password:
            read(1)
            counted()
            if counted().decode() != self.password:
                write(b"\x01\x01")
                raise PermissionError
            write(b"\x01\x00")
        read(4)
        name = counted()
        port = read(2)
        write(b"\x05\x00\x00\x01" + bytes(6))
        return name, port
