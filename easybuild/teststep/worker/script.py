"""Runs a caller's script, whose `main` talks to the pool over a channel."""

import os
import runpy
import sys

from .channel import Channel


def main(address: str, name: str) -> None:
    channel = Channel(address, name)
    order = channel.receive()
    if order is not None:
        sys.path.insert(0, os.path.dirname(order["path"]))
        runpy.run_path(order["path"])["main"](channel)
