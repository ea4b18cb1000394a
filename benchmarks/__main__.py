"""Run benchmark cases, and print the results as a Markdown table."""

import fnmatch
import tempfile
from pathlib import Path

import click

from benchmarks import (
    centroids,
    dbscan,
    densities,
    distributed_execution,
    formats,
    harness,
    hierarchies,
    inputs,
    kmeans,
    larger_than_memory,
    metrics,
    mixture,
    pca,
)

CASE_GROUPS = {
    "kmeans": kmeans.CASES,
    "centroids": centroids.CASES,
    "densities": densities.CASES,
    "hierarchies": hierarchies.CASES,
    "dbscan": dbscan.CASES,
    "mixture": mixture.CASES,
    "pca": pca.CASES,
    "inputs": inputs.CASES,
    "formats": formats.CASES,
    "metrics": metrics.CASES,
    "distributed": distributed_execution.CASES,
    "larger-than-memory": larger_than_memory.CASES,
}
CASES = {f"{group}/{case.name}": case for group, cases in CASE_GROUPS.items() for case in cases}
HEADER = ["Case", "Contender", "Time", "Time / first", "Peak memory", "Result"]


def print_row(cells: list[str]) -> None:
    """Print one row of a Markdown table."""
    click.echo(f"| {' | '.join(cells)} |")


@click.command(epilog=f"Cases: {', '.join(CASES)}")
@click.argument("patterns", nargs=-1)
@click.option("--skip", multiple=True, metavar="CONTENDER", help="Leave out a contender.")
@click.option("--child", nargs=2, hidden=True)
def main(patterns: tuple[str, ...], skip: tuple[str, ...], child: tuple[str, str] | None) -> None:
    """Run the cases whose names match PATTERNS, by default all, and print a Markdown table."""
    if child:
        contender_name, directory = child
        harness.measure_contender(CASES[patterns[0]].contenders[contender_name], Path(directory))
        return
    case_names = [
        name
        for name in CASES
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns or ["*"])
    ]
    if not case_names:
        raise click.UsageError(f"No case matches {' '.join(patterns)}.")
    print_row(HEADER)
    print_row(["---"] * len(HEADER))
    for name in case_names:
        with tempfile.TemporaryDirectory() as directory:
            for row in harness.run_case(name, CASES[name], Path(directory), skip):
                print_row(row)


if __name__ == "__main__":
    main()
