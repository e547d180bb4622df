"""The `gputensor` command."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from .._version import __version__
from .check import check
from .info import info
from .show import show


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    parser = argparse.ArgumentParser(
        prog="gputensor", description="Describes and checks this installation, and shows saved files."
    )
    parser.add_argument("--version", action="version", version=f"gputensor {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show devices and versions, and why CUDA is not in use").set_defaults(run=info)
    checking = commands.add_parser("check", help="verify kernels, gradients and DLPack exchange on this machine")
    checking.add_argument(
        "--device", action="append", dest="names", metavar="DEVICE", help="check only this one; may be repeated"
    )
    checking.set_defaults(run=check)
    showing = commands.add_parser("show", help="list the tensors and signatures in a saved file or model")
    showing.add_argument("file", metavar="FILE")
    showing.add_argument(
        "--library", action="append", default=[], dest="libraries", metavar="LIBRARY", help="run an op library first"
    )
    showing.set_defaults(run=show)
    options = vars(parser.parse_args(arguments))
    status: int = options.pop("run")(**options)
    return status
