"""Prints the results as tables."""

from typing import Any

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Column, Table

from benchmarks.budget.clients import CLIENTS, HANG_UP_SHARE
from benchmarks.budget.judge import Result
from benchmarks.budget.scenario import BUDGET, KILL_AT_SHARE, MAX_OUTPUT_TOKENS
from benchmarks.budget.upstream import TOKENS_A_SECOND

_HEADERS = ("Sent", "Upstream", "Estimated", "Served", "Charged", "Error", "%", "Input", "Output")


def print_report(results: list[Result], machine: dict[str, Any], seed: int) -> None:
    # Piped into a file, the tables keep one line a row.
    console = Console(highlight=False, width=None if Console().is_terminal else 120)
    console.print(
        "\n{processor}, {cores} cores, {memory_gb} GB, {system};"
        " load average {load_before} before the run\n".format(**machine)
        + f"{CLIENTS} clients, two replicas, a budget of {BUDGET:,} tokens, max_output_tokens"
        f" {MAX_OUTPUT_TOKENS:,}, seed {seed}.\n"
        f"The upstream is simulated: {TOKENS_A_SECOND} tokens a second, and a token count of its"
        f" own. {HANG_UP_SHARE:.0%} of requests plan to hang up.\n"
        "Sent, Upstream (those that reached it) and Estimated are requests; the rest are tokens.\n"
        "Error is charged less served, and Input and Output are its parts."
    )
    for result in results:
        console.print()
        console.print(_table(result))
        for verdict in result.targets:
            outcome = {True: "[green]met[/]   ", False: "[red]MISSED[/]", None: "      "}[
                verdict.met
            ]
            console.print(f"  {outcome} {verdict.target}: {escape(verdict.found)}")


def _table(result: Result) -> Table:
    kill = f"one replica killed at {KILL_AT_SHARE:.0%} spent" if result.kill else "no kill"
    table = Table(
        "Ending",
        *(Column(header, justify="right") for header in _HEADERS),
        title=f"{result.store}, {kill} ({result.seconds:.0f} s of load)",
        title_justify="left",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )
    for outcome, row in result.outcomes.items():
        counts = (row.requests, row.reached_upstream, row.estimated, row.served, row.charged)
        error = row.charged - row.served
        table.add_row(
            outcome,
            *(f"{count:,}" for count in counts),
            f"{error:+,}",
            f"{error / row.served:+.1%}" if row.served else "",
            f"{row.input_error:+,}",
            f"{row.output_error:+,}",
        )
    return table
