"""Saved scans, as commands load and print them."""

from pathlib import Path
from typing import Any

from fitkit.cli.options import exit_if_untrusted, print_json
from fitkit.cli.workspaces import WorkspaceOptions, open_card
from fitkit.errors import FitkitError
from fitkit.printing import as_text
from fitkit.scan.result import ScanResult, scan_tables
from fitkit.store.results import load_result
from fitkit.store.views import TITLES, Outline, levels, node_values, scan_outline, surfaces


def load_checked(path: Path, card: Path | None, options: WorkspaceOptions) -> ScanResult:
    """A saved scan, which must have come from the card's inputs if there is a card."""
    if path.suffix.lower() == ".json":
        raise FitkitError(
            f"{path} is JSON, and this needs the ROOT file that `fitkit scan` saves. For the "
            "figures of another result, run the command that gave it with --plots DIR."
        )
    if card is None:
        options.require_none(path)
        return load_result(path)
    return load_result(path, cost=open_card(card, options).cost)


def report_scan(result: ScanResult, path: Path, cl: list[float] | None, *, as_json: bool) -> None:
    """Print a scan, and exit with a status of its own if a level is not supported."""
    regions = [scan_outline(result, level) for level in levels(result, cl)]
    if as_json:
        values, problem = node_values(result)
        print_json(
            {
                "file": str(path),
                "settings": result.settings,
                "parameters": result.parameters,
                "best_fit": result.best_fit,
                **dict.fromkeys(TITLES),
                **values,
                "problem": problem,
                "regions": [_plain_region(result, region) for region in regions],
            }
        )
    else:
        tables = scan_tables(result, [region.cl for region in regions])
        print(as_text([*tables, f"Saved in {path}"]))
    # Of levels that nobody asked for, one that is supported is enough.
    problems = [region.problem for region in regions if region.problem]
    if cl or len(problems) == len(regions):
        exit_if_untrusted(problems)


def _plain_region(result: ScanResult, region: Outline) -> dict[str, Any]:
    intervals = [
        {"at": place, "low": part[0], "high": part[1], "errors": part.errors, "open": part.open}
        for place, part in region.intervals
    ]
    contours = [{"at": place, "points": path} for place, path in region.contours]
    found, problem = surfaces(result, region)
    shapes = {"intervals": intervals, "contours": contours}
    return {"cl": region.cl, "problem": problem} | shapes | found
