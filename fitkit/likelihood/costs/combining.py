"""The terms of a sum of costs: which sources they share, and that no data enter twice."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, combinations

import numpy as np

from fitkit.errors import FitkitError, unknown_name
from fitkit.model.experiment import Experiment
from fitkit.model.samples.compose import MC_ERRORS

Terms = Sequence[Experiment]  # of one cost


def combined_terms(costs: Sequence[Terms], shared: Iterable[str] | None) -> list[Experiment]:
    """The terms of all the costs, with their sources named so that one name is one source."""
    if not isinstance(shared, Iterable | None):
        raise FitkitError(f"`shared` is {shared!r}. Give a list of the sources' names.")
    listed = {shared} if isinstance(shared, str) else set(shared or ())
    costs, shared_constraints = _without_repeated_constraints(costs, listed)
    _require_distinct_data(list(chain(*costs)))

    cost_counts = Counter(name for terms in costs for name in _source_names(terms))
    common = sorted(name for name, count in cost_counts.items() if count > 1)
    # Parameters are always shared, and the statistical errors of two simulations never are.
    as_nuisances = {name for terms in costs for name in _source_names(terms) - _promoted(terms)}
    in_doubt = [name for name in common if name in as_nuisances and name != MC_ERRORS]
    if in_doubt and shared is None:
        raise FitkitError(
            f"Several costs have systematic sources called {', '.join(map(repr, in_doubt))}. Say "
            f"what that means: shared={in_doubt} correlates them, and shared=[] does not. Give it "
            "to combine, or at the top of a card."
        )
    unknown = sorted(listed - shared_constraints - set(common))
    if unknown:
        kind = "source in two or more of the costs called"
        raise unknown_name(kind, unknown[0], common or cost_counts)

    clashing = set(common) - listed
    labels = distinct_labels(list(chain(*costs)))
    taken = set(cost_counts)
    combined: list[Experiment] = []
    for terms in costs:
        start = len(combined)
        prefix = " + ".join(labels[start : start + len(terms)])
        new_names = {}
        for name in sorted((clashing & _source_names(terms)) - _promoted(terms)):
            new_names[name] = _unused_name(prefix, name, taken)
            taken.add(new_names[name])
        combined += [_renamed(term, new_names) for term in terms]
    _require_one_fixed_value(combined)
    return combined


def distinct_labels(terms: Terms) -> tuple[str, ...]:
    """Each term's label, followed by its position if another term has that label too."""
    given = [term.label or "experiment" for term in terms]
    labels: list[str] = []
    for position, label in enumerate(given, start=1):
        if given.count(label) > 1:
            # A term may have been given the numbered label too.
            while label in given or label in labels:
                label = f"{label} {position}"
        labels.append(label)
    return tuple(labels)


def _unused_name(prefix: str, name: str, taken: set[str]) -> str:
    """The name with its prefix. A sum among the costs may have given that very name already."""
    candidate = f"{prefix}: {name}"
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{prefix} ({number}): {name}"
    return candidate


def _renamed(term: Experiment, new_names: Mapping[str, str]) -> Experiment:
    def new_name(name: str) -> str:
        factors, bracket, index = name.rpartition("[")  # as in one bin's factor
        if name not in new_names and factors in new_names:
            return new_names[factors] + bracket + index
        return new_names.get(name, name)

    names = {in_model: new_names.get(name, name) for in_model, name in term.source_names.items()}
    fixed = {new_name(name): value for name, value in term.fixed.items()}
    return term._replace(source_names=names, fixed=fixed)


def _require_one_fixed_value(terms: Terms) -> None:
    values: dict[str, float] = {}
    for term in terms:
        for name, value in term.fixed.items():
            if values.setdefault(name, value) != value:
                raise FitkitError(
                    f"The nuisance {name!r} is shared, but is fixed at {values[name]:g} in one "
                    f"cost and at {value:g} in another. Fix it alike in both, or do not share it."
                )


def _promoted(terms: Terms) -> set[str]:
    """The names of the nuisances that are parameters of one cost."""
    names = set()
    for term in terms:
        names |= {parameter.name for parameter in term.promoted}
        names |= {parameter.name.rpartition("[")[0] for parameter in term.promoted}
        if term.model.composition is not None:
            names |= term.model.composition.priors.keys() & {p.name for p in term.model.parameters}
    return names


def _without_repeated_constraints(
    costs: Sequence[Terms], shared: set[str]
) -> tuple[list[Terms], set[str]]:
    """Each cost's terms, less the constraints `shared` with an earlier cost; and their labels."""
    kept: list[Terms] = []
    dropped_labels = set()
    for terms in costs:
        new_terms = []
        for term in terms:
            if not any(_is_same_constraint(term, earlier) for earlier in chain(*kept)):
                new_terms.append(term)
            elif term.label in shared:
                dropped_labels.add(term.label)
            else:
                raise FitkitError(
                    f"Several costs have {term.label!r} with one value and error, so the sum "
                    "would count it twice. If it is one measurement, keep one, or list "
                    f"{term.label!r} in `shared`. If not, give each a label of its own."
                )
        kept.append(new_terms)
    return kept, dropped_labels


def _is_same_constraint(first: Experiment, second: Experiment) -> bool:
    """Whether two terms are single measurements with one label, value and error."""
    if first.label is None or first.label != second.label:
        return False
    measurements = []
    for term in (first, second):
        if term.total is None or term.total.constant is None or term.model.bins > 1:
            return False
        measurements.append([term.counts.item(), term.total.constant.item()])
    return np.allclose(measurements[0], measurements[1], rtol=1e-14, atol=0)


def _require_distinct_data(terms: Terms) -> None:
    """Refuse bins of one `Dataset` that enter twice. Equal counts alone may be chance."""
    labels = distinct_labels(terms)
    for i, j in combinations(range(len(terms)), 2):
        first = terms[i].data
        second = terms[j].data
        if first.counts is second.counts and (first.used & second.used).any():
            raise FitkitError(
                f"{labels[i]!r} and {labels[j]!r} have the very same dataset, so the sum would "
                "count it twice. Add each cost once. If they are separate measurements with equal "
                "counts, make a cost with a new Dataset for each."
            )


def _source_names(terms: Terms) -> set[str]:
    return {name for term in terms for name in term.source_names.values()}
