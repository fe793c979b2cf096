"""`fitkit example cp-phase`."""

from pathlib import Path
from typing import Annotated

import typer

from fitkit.cli.options import print_files
from fitkit.cli.progress import progress_bar

PHASES = 25


def command(
    toys: Annotated[int, typer.Option(min=100, max=100_000, help="Toys a point.")] = 2000,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for cp-phase.png, which is replaced.")
    ] = Path("cp-phase"),
) -> None:
    """Profiled Feldman-Cousins intervals in δ, for both orderings, in a synthetic experiment."""
    figure = out / "cp-phase.png"
    with progress_bar("Scanning δ") as update:
        import numpy as np

        from fitkit import FCScanner, ToyFactory, require_writable
        from fitkit.plots import plot_profile, save_figure
        from fitkit_models.oscillation.cp_search import ORDERING, cp_search

        require_writable(figure, overwrite=True)
        cost = cp_search()
        phases = np.linspace(-np.pi, np.pi, PHASES, endpoint=False)
        result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(
            toys, over={"delta": phases, "ordering": ORDERING.nodes}, refine=[], progress=update
        )
    print("Synthetic data, thrown at δ = −π/2 in the normal ordering, which is ordering = 1.\n")
    print(result)
    save_figure(plot_profile(result), figure, overwrite=True)
    print_files([figure], as_json=False)
