"""The example's results beside the published ones."""

import math
import textwrap
from collections.abc import Callable

from fitkit.printing import Table, as_text
from fitkit_models.oscillation import minos, t2k
from fitkit_models.oscillation.example.study import COMBINED, Outcome, Outcomes
from fitkit_models.oscillation.setup_2011 import ORDERINGS

QUANTITIES: dict[str, Callable[[Outcome], str]] = {
    "best fit": lambda found: f"{found.best_fit['sin2_2theta13']:.3f}",
    "best δ": lambda found: f"{found.best_fit['delta'] / math.pi % 2:.2f}π",
    "90% CL, δ = 0": lambda found: ", ".join(f"{a:.3f}-{b:.3f}" for a, b in found.intervals),
    "p of 0": lambda found: f"{found.zero.value:.2g}",
    "0 excluded at": lambda found: f"{found.zero.sigmas('one-sided'):.2f}σ",
}

# For the normal and the inverted ordering: arXiv:1106.2822, 1108.0015 and 1204.3450.
PUBLISHED = {
    t2k.LABEL: {
        "best fit": ("0.11", ""),
        "90% CL, δ = 0": ("0.03-0.28", "0.04-0.34"),
        "p of 0": ("0.007", "0.007"),
        "0 excluded at": ("2.5σ", "2.5σ"),
    },
    minos.LABEL: {
        "best fit": ("0.041*", "0.079"),
        "90% CL, δ = 0": ("< 0.12", "< 0.20"),
        "p of 0": ("0.11*", ""),
    },
    COMBINED: {
        "best fit": ("0.08", "0.11"),
        "best δ": ("1.1π", "2.0π"),
        "90% CL, δ = 0": ("", ""),
        "0 excluded at": ("2.7σ", "2.8σ"),
    },
}

NOTES = (
    "MINOS's 15 bins are not public. The stand-in is calibrated on its totals and on the two "
    "numbers marked *, and nothing is tuned to the combination. δ is fixed at 0, except in the "
    "combination's best fit and significance; 0 and 2π are one point. Sigmas are one-sided."
)


def comparison(outcomes: Outcomes) -> str:
    """A row for each quantity of each analysis."""
    rows = []
    for name, quantities in PUBLISHED.items():
        rows.append([name])
        for quantity, published in quantities.items():
            ours = (QUANTITIES[quantity](outcomes[name, ordering]) for ordering in ORDERINGS)
            cells = (cell for pair in zip(ours, published, strict=True) for cell in pair)
            rows.append([f"  {quantity}", *cells])
    table = Table(("", "Normal", "published", "Inverted", "published"), rows)
    title = "sin²2θ13 from T2K and a stand-in for MINOS, 2011"
    return f"{as_text([title, table])}\n\n{textwrap.fill(NOTES, 80)}\n"
