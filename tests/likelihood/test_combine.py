import numpy as np
import pytest
from reference import direct_profile

from fitkit import (
    Constraint,
    CostFunction,
    Dataset,
    FCScanner,
    FitkitError,
    Model,
    Parameter,
    ToyFactory,
    combine,
    load_exchange,
    save_exchange,
)

X = Parameter("x", np.linspace(0, 4, 5), limits=(0, 4))


def first(**systematics):
    model = Model.from_function([X], lambda x: np.array([5 + x, 8 + 2 * x]), **systematics)
    return CostFunction(model, [9, 14], label="near")


def second(parameter=X, **systematics):
    nodes = parameter.nodes[:, None]
    model = Model.from_grid([parameter], 3 + nodes**2, interpolation="linear", **systematics)
    return CostFunction(model, [4], label="far")


def test_independent_costs_add():
    a, b = first(fractional_sources={"a": 0.2}), second(covariance=[[2.0]])
    assert (a + b)(1.3) == sum([a, b])(1.3) == pytest.approx(a(1.3) + b(1.3))
    fit = (a + b).fit()
    assert fit.experiments["near"].chi2 == pytest.approx(a(**fit.values))
    assert fit.experiments["far"].chi2 == pytest.approx(b(**fit.values))
    assert len(fit.experiments["far"].pulls) == 1


@pytest.mark.parametrize(
    ("systematics", "shift"),
    [
        ({"sources": {"flux": [1.0, -2.0]}}, [1, -2]),
        ({"fractional_sources": {"flux": 0.25}}, [1.75, 3]),
        ({"sources": {"flux": lambda x: [x, 0.5]}}, [2, 0.5]),
    ],
)
def test_shared_sources_fill_the_cross_blocks(systematics, shift):
    a, b = first(**systematics), second(sources={"flux": [1.5]}, covariance=[[0.3]])
    column = np.array([*shift, 1.5])
    covariance = np.outer(column, column) + np.diag([0, 0, 0.3])
    both = combine(a, b, shared=["flux"])
    assert both(2) == pytest.approx(direct_profile([9, 14, 4], [7, 12, 7], covariance), abs=1e-7)
    assert combine(a, b, shared=[])(2) == pytest.approx(a(2) + b(2))

    fit = both.fit(fixed={"x": 2})
    near = fit.experiments["near"]
    assert near.fitted - near.expected == pytest.approx(
        fit.source_pulls["flux"] * np.array(shift), abs=1e-6
    )
    assert sum(part.chi2 for part in fit.experiments.values()) == pytest.approx(fit.fval)


def test_adding_sources_of_one_name_is_refused():
    a, b = first(sources={"flux": [1, 1]}), second(sources={"flux": [1]})
    with pytest.raises(FitkitError, match=r"shared=\['flux'\]"):
        a + b
    with pytest.raises(FitkitError, match="Say what that means"):
        combine(a, b)
    with pytest.raises(FitkitError, match="Did you mean 'flux'"):
        combine(a, b, shared=["flox"])
    assert set(combine(a, b, shared=[]).fit().source_pulls) == {"near: flux", "far: flux"}


def test_parameters_take_all_nodes_and_the_common_limits():
    both = first() + second(Parameter("x", [0.5, 1, 2.5, 6], limits=(0.5, None)))
    (merged,) = both.parameters
    assert merged.nodes.tolist() == [0.5, 1, 2, 2.5, 3, 4]
    assert merged.limits == (0.5, 4)


def test_a_grid_and_a_function_on_other_nodes_fit_together():
    both = first(fractional_sources={"a": 0.1}) + second(Parameter("x", [0, 0.7, 2.2, 4]))
    toys = ToyFactory(both, seed=1).generate({"x": 1}, 30)
    here = both.model.at(np.linspace(0, 4, 4001)[:, None])
    curves = np.array([here.profile(n).values for n in toys.counts])
    q = FCScanner(both, ToyFactory(both)).test_statistic(toys)
    assert q == pytest.approx(curves[:, 1000] - curves.min(axis=1), abs=0.01)


def test_experiments_may_have_other_parameters_and_period_origins():
    def experiment(origin, name):
        phase = Parameter("phase", origin + np.arange(8) * np.pi / 4, period=2 * np.pi)
        expected = 9 + np.sin(phase.nodes)[None, :, None] + np.arange(3)[:, None, None]
        return CostFunction(Model.from_grid([Parameter(name, [0, 1, 2]), phase], expected), [10])

    a, b = experiment(-np.pi, "a"), experiment(0, "b")
    assert len((a + b).parameters[1].nodes) == 8
    assert (a + b)(a=1, b=0.5, phase=-1) == pytest.approx(a(1, -1) + b(0.5, 2 * np.pi - 1))
    assert (a + b).labels == ("experiment 1", "experiment 2")


def test_unequal_periods_and_disjoint_ranges_are_refused():
    with pytest.raises(FitkitError, match="periods"):
        first() + second(Parameter("x", [0, 1], period=4))
    with pytest.raises(FitkitError, match="no range of 'x' in common"):
        first() + second(Parameter("x", [5, 6]))


def test_one_dataset_cannot_be_counted_twice():
    model = Model.from_function([Parameter("x", [0, 1, 2])], lambda x: np.array([1 + x, 2 + x]))
    data = Dataset([3, 4])
    cost, equal = CostFunction(model, data), CostFunction(model, [3, 4])
    for twice in (
        [cost, cost],
        [cost + equal, cost],
        [cost, CostFunction(model, data.masked([0]))],
    ):
        with pytest.raises(FitkitError, match="very same dataset"):
            sum(twice)
    assert (cost + equal)(1) == pytest.approx(2 * cost(1))
    halves = [CostFunction(model, data.masked([i])) for i in (0, 1)]
    assert sum(halves)(1) == pytest.approx(cost(1))


def test_a_constraint_that_two_costs_hold_is_never_counted_twice(tmp_path):
    x = Parameter("x", [0, 1, 2])
    model = Model.from_grid([x], [[3], [4], [5]])
    alone = [CostFunction(model, [n], label=label) for n, label in ((3, "near"), (6, "far"))]
    first, second = (
        load_exchange(save_exchange(cost + Constraint(x, 1, 0.3), tmp_path / f"{i}.root"))
        for i, cost in enumerate(alone)
    )
    with pytest.raises(FitkitError, match="'x constraint' with one value and error"):
        first + second
    once = combine(first, second, shared=["x constraint"])
    assert once(1.6) == pytest.approx(alone[0](1.6) + alone[1](1.6) + 4)
    twice = first + Constraint(x, 1, 0.3, label="another measurement")
    assert twice(1.6) == pytest.approx(alone[0](1.6) + 8)


def test_a_numbered_label_never_hides_an_experiment_that_was_given_it():
    model = Model.from_function([X], lambda x: [5 + x])
    seen = [3, 7, 12]
    labels = ["run", "run", "run 2"]
    total = sum(CostFunction(model, [n], label=name) for n, name in zip(seen, labels, strict=True))
    fit = total.fit(fixed={"x": 1.0})
    assert [part.observed.item() for part in fit.experiments.values()] == seen
    assert fit.experiments["run 2"].chi2 == pytest.approx(2 * (6 - 12 + 12 * np.log(2)))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda cost: combine(cost, second(), shared=True), "list of the sources' names"),
        (lambda cost: cost.fit(fixed="x"), "Give a dict from names to values"),
        (lambda cost: cost.fit(fixed=["x1"]), "Give a dict from names to values"),
        (lambda cost: cost.fit(fixed={"flx": 1}), "Did you mean 'flux'"),
        (lambda cost: CostFunction(cost.experiments[0].model, [1, 2], label=2019), "Give text"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(mistake, message):
    with pytest.raises(FitkitError, match=message):
        mistake(first(fractional_sources={"flux": 0.1}))
