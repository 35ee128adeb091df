#!/usr/bin/python3
"""Connects to each listening Verbline socket of this network namespace, and prints a line for each:
its kind, and whether it answered, stayed open or was closed without a word."""

import re
import socket
import sys

LISTENING = "00010000"


def outcome(name: str, kind: int, patience: float) -> str:
    with socket.socket(socket.AF_UNIX, kind) as connection:
        connection.settimeout(patience)
        connection.connect("\0" + name)
        try:
            return "answered" if connection.recv(1) else "closed"
        except TimeoutError:
            return "open"
        except ConnectionResetError:
            return "closed"


def main() -> None:
    with open("/proc/net/unix") as table:
        rows = [line.split() for line in table]
    for row in rows:
        if row[3] == LISTENING and row[-1].startswith("@verbline/"):
            label = "-".join(re.findall(r"/([a-z][a-z-]{3,})/", row[-1]))
            print(label, outcome(row[-1][1:], int(row[4], 16), float(sys.argv[1])))


main()
