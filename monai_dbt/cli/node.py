"""The command that runs the DICOM node."""

import argparse
import importlib.util
import logging
import signal
import warnings
from contextlib import suppress
from pathlib import Path

from monai_dbt.cli.prediction import add_trust_code, trust
from monai_dbt.core.errors import InputError


def _serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a training run's output folder, or a packed bundle")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the folder for volumes and results")
    parser.add_argument("--port", type=int, default=11112, metavar="P", help="the port to listen on (default: 11112)")
    parser.add_argument("--send-to", metavar="TITLE@HOST:PORT", help="the archive that gets the reports")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; any but loopback needs --allow")
    parser.add_argument("--allow", action="append", default=[], metavar="TITLE", help="a sender's AE title; repeat it")
    parser.add_argument("--title", default="MONAI_DBT", help="the node's own AE title (default: MONAI_DBT)")
    parser.add_argument("--write", default="sr,gsps", metavar="FORMATS", help="sr, gsps or both (default: sr,gsps)")
    parser.add_argument("--threshold", type=float, help="the least score shown (default: the model's threshold)")
    parser.add_argument(
        "--series-wait", type=float, default=60, metavar="S", help="seconds to wait for more slices (default: 60)"
    )
    parser.add_argument("--max-gb", type=float, metavar="G", help="the largest object, in GiB (default: 4)")
    parser.add_argument("--max-queue", type=int, metavar="N", help="the most volumes that may wait (default: 1000)")
    parser.add_argument("--free-gb", type=float, metavar="G", help="the disk space to leave, in GiB (default: 1)")
    parser.add_argument("--device", metavar="D", help="cpu, cuda or cuda:N (default: CUDA where there is one)")
    parser.add_argument("--fast", action="store_true", help="approximate, about twice as fast; the results say so")
    add_trust_code(parser)


def _serve(args: argparse.Namespace) -> int:
    """Run a DICOM node that finds masses in the volumes sent to it, and sends reports to an archive.

    A volume is on disk before it is acknowledged, and the same command goes on where a stopped one left off. DIR is a
    dataset with its results: open it with 'monai-dbt review DIR DIR'. Stop the node with Ctrl-C.
    """
    if not importlib.util.find_spec("pynetdicom"):
        raise InputError("The DICOM node needs pynetdicom. Install the extra 'node', as in: pip install '.[node]'")
    import monai_dbt
    from monai_dbt.apps.node import Limits, Node
    from monai_dbt.apps.node.receiving import is_loopback
    from monai_dbt.apps.node.sending import Archive

    callers = [title.strip() for titles in args.allow for title in titles.split(",")]
    if not is_loopback(args.host) and not callers:
        raise InputError(f"Other machines can reach --host {args.host}, so name each AE title that may call: --allow.")
    if args.send_to is not None:
        Archive.parse(args.send_to)  # A mistake shows before the model is loaded.
    given = {"object_gb": args.max_gb, "queue": args.max_queue, "free_gb": args.free_gb}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    node = Node(
        monai_dbt.load_detector(args.model, args.device, fast=args.fast, **trust(args)),
        args.out,
        args.port,
        args.send_to,
        host=args.host,
        callers=callers,
        title=args.title,
        formats=args.write.lower().split(","),
        threshold=args.threshold,
        series_wait_s=args.series_wait,
        limits=limits,
    )
    _set_up_the_log()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with node, suppress(KeyboardInterrupt):
        node.wait()
    return 0


def _set_up_the_log() -> None:
    """Give each line its time, and keep out the DICOM libraries, whose complaints quote headers."""
    for handler in logging.getLogger().handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for library in ("pydicom", "pynetdicom", "highdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=library)


COMMANDS = {"serve": (_serve_arguments, _serve)}
