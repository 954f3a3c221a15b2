"""A script that enters a trial's network namespace, and hands out sockets that belong to it.

A process with threads cannot enter one, but it can use such a socket. The arguments are
descriptors: a Unix socket, and then the namespaces. Each request is a family, a type and a
protocol, in a byte each. Like `supervisor.py`, this imports little, so as to start fast.
"""

import _socket
import ctypes
import os
import sys


def main(channel_descriptor: int, *namespaces: int) -> None:
    channel = _socket.socket(fileno=channel_descriptor)
    libc = ctypes.CDLL(None, use_errno=True)
    for namespace in namespaces:
        if libc.setns(namespace, 0) != 0:
            sys.exit(f"cannot enter a namespace: {os.strerror(ctypes.get_errno())}")
    while request := channel.recv(3):
        try:
            made = _socket.socket(*request)
        except OSError as error:
            channel.send(bytes([error.errno or 0]))
            continue
        descriptor = bytes(ctypes.c_int(made.fileno()))
        channel.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
        made.close()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
