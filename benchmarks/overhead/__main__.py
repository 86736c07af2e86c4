"""Measures gateway CPU time per request against a fake vLLM, all on loopback.

Exits 1 if tokenweir misses a target, and 2 if the run itself fails.
"""

import argparse
import json
import resource
import signal
import sys
from dataclasses import asdict

from benchmarks.overhead.contenders import CONTENDERS
from benchmarks.overhead.errors import BenchmarkError
from benchmarks.overhead.machine import describe_machine
from benchmarks.overhead.measure import measure
from benchmarks.overhead.report import print_report
from benchmarks.overhead.scenarios import SCENARIOS
from benchmarks.overhead.summary import summarise


def main() -> int:
    args = _parse_args()
    contenders = [each for name, each in CONTENDERS.items() if name in args.contenders]
    scenarios = [each for name, each in SCENARIOS.items() if name in args.scenarios]
    # These unwind as Ctrl-C does, which ends the servers.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    machine = describe_machine()
    try:
        # A gateway holds two sockets a stream.
        _allow_open_files(2 * max(scenario.clients for scenario in scenarios) + 512)
        summary = summarise(measure(contenders, scenarios, args.rounds, args.seconds))
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130

    if args.json:
        settings = {"machine": machine, "rounds": args.rounds, "seconds": args.seconds}
        print(json.dumps(settings | asdict(summary), indent=2))
    else:
        print_report(summary, machine, args.rounds, args.seconds)
    return 1 if summary.missed else 0


def _parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    for flag, known in (("--contenders", CONTENDERS), ("--scenarios", SCENARIOS)):
        names = list(known)
        explained = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(
            flag, nargs="+", choices=names, default=names, metavar="NAME", help=explained
        )
    parser.add_argument(
        "--rounds", type=int, default=5, help="turns for each contender (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=3.0,
        help="how long a turn starts new requests (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every round in it")
    args = parser.parse_args()
    if not (1 <= args.rounds <= 100 and 0 < args.seconds <= 600):
        parser.error("--rounds takes 1 to 100, and --seconds more than 0 and at most 600")
    return args


def _allow_open_files(needed: int) -> None:
    """Raises this process's limit, which the servers inherit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        raise BenchmarkError(f"needs {needed} open files, but `ulimit -Hn` is {hard}") from None


if __name__ == "__main__":
    sys.exit(main())
