import numpy as np
import pytest
from reference import on_nodes, random_covariance, wave, wave_parameters
from scipy.interpolate import RegularGridInterpolator

from fitkit import CostFunction, FitkitError, FitkitWarning, Model, Parameter
from fitkit.model.covariance import upper_factor

X = Parameter("x", [0, 1, 2], limits=(0, 2))
MEANS = np.array([[4.0, 5, 6], [5, 6, 7], [6, 7, 8]])


def test_linear_is_multilinear_in_the_counts_and_the_covariance():
    rng = np.random.default_rng(0)
    axes = [np.sort(rng.random(n)) for n in (3, 4, 5)]
    means = rng.uniform(1, 9, (3, 4, 5, 2))
    matrices = means[..., :, None] * means[..., None, :]
    parameters = [Parameter(name, nodes) for name, nodes in zip("abc", axes, strict=True)]
    model = Model.from_grid(parameters, means, covariance=matrices, interpolation="linear")
    joint = CostFunction(model, [1, 1]).model
    points = np.column_stack([rng.uniform(x[0], x[-1], 20) for x in axes])
    assert joint.means_at(points) == pytest.approx(RegularGridInterpolator(axes, means)(points))
    covariances = joint.covariance_at(points).dense()
    assert covariances == pytest.approx(RegularGridInterpolator(axes, matrices)(points))


def test_cubic_is_exact_for_a_parabola_and_smooth_across_a_seam():
    def predict(amplitude, phase):
        return np.array([3 + amplitude + 5 * amplitude**2, 4 + np.sin(phase)])

    parameters = wave_parameters(nodes=(5, 24))
    model = Model.from_grid(parameters, on_nodes(predict, parameters))
    points = np.random.default_rng(1).uniform([0, -9], [1, 9], (200, 2))
    errors = np.abs(model.expected.at(points, model.grid) - [predict(*x) for x in points])
    assert model.interpolation == "cubic"
    assert errors.max(axis=0) == pytest.approx([0, 0], abs=4e-4)
    assert errors[:, 0].max() < 1e-12


def test_a_grid_too_coarse_for_a_cubic_is_linear():
    spike, x = [[0.0], [0], [50], [0], [0]], Parameter("x", np.arange(5))
    assert Model.from_grid([x], spike).interpolation == "linear"
    with pytest.raises(FitkitError, match="negative counts between the nodes of 'x'"):
        Model.from_grid([x], spike, interpolation="cubic")
    variances = np.array(spike)[..., None]
    assert Model.from_grid([x], np.ones((5, 1)), covariance=variances).interpolation == "linear"


def test_all_ways_to_give_one_covariance_agree():
    shares = np.linspace(0.05, 0.2, 6)
    parameters, fractional = wave_parameters(), np.outer(shares, shares)

    def absolute(amplitude, phase):
        return fractional * np.outer(wave(amplitude, phase), wave(amplitude, phase))

    ways = [
        {"fractional_covariance": fractional},
        {"fractional_sources": {"a": shares}},
        {"covariance": absolute},
        {"covariance": on_nodes(absolute, parameters), "interpolation": "linear"},
        {"sources": {"a": lambda **point: shares * wave(**point)}},
    ]
    models = [Model.from_function(parameters, wave, **way) for way in ways]
    values = [CostFunction(model, [9, 30, 12, 11, 7, 20])(0.25, 0) for model in models]
    assert values == pytest.approx([values[0]] * len(ways), rel=1e-10)


def test_a_fractional_covariance_is_not_expanded_at_the_nodes():
    model = Model.from_grid([X], np.ones((3, 200)), fractional_covariance=np.full((200, 200), 0.01))
    assert CostFunction(model, np.ones(200)).fitter({}).table.rows.size < 3 * 220


@pytest.mark.parametrize("rank", [1, 3, 6])
def test_the_factor_is_upper_triangular_even_if_singular(rank):
    scales = np.geomspace(1e-3, 1e6, 6) * [1, 1, 0, 1, 1, 1]
    matrix = random_covariance(np.random.default_rng(rank), 6, rank) * np.outer(scales, scales)
    factor = upper_factor(matrix)
    assert np.array_equal(factor, np.triu(factor))
    assert factor.T @ factor == pytest.approx(matrix, rel=1e-9)


@pytest.mark.parametrize("digits", [3, 4, 6])
def test_rounding_from_printed_digits_is_mended_and_reported(digits):
    exact = random_covariance(np.random.default_rng(2), 20, 3)
    printed = np.array([float(f"{x:.{digits}g}") for x in exact.flat]).reshape(20, 20)
    with pytest.warns(FitkitWarning, match="within rounding"):
        model = Model.from_grid([X], np.ones((3, 20)), covariance=printed)
    assert np.linalg.eigvalsh(model.covariance.values).min() > -1e-12
    assert model.covariance.values == pytest.approx(exact, abs=30 * 10.0**-digits)


def changed(i, j, value, *, both=False):
    matrix = np.eye(3)
    matrix[i, j] = value
    matrix[j, i] = value if both else matrix[j, i]
    return matrix


@pytest.mark.parametrize(
    ("systematics", "message"),
    [
        ({"covariance": changed(0, 2, 0.3)}, r"not symmetric: element \[0, 2\] is 0.3"),
        ({"covariance": changed(1, 2, 1.2, both=True)}, r"negative eigenvalue: element \[1, 2\]"),
        ({"covariance": 1.6 * np.eye(3) - 0.6}, r"negative eigenvalue, -0.2.*element \["),
        ({"covariance": changed(1, 1, -1)}, r"negative variance -1 at element \[1, 1\]"),
        ({"covariance": changed(2, 1, np.nan)}, r"nan at index \[2, 1\]"),
        ({"covariance": [np.eye(3), changed(0, 1, 0.5), np.eye(3)]}, "at x=1 is not symmetric"),
        ({"covariance": lambda x: -np.eye(3)}, "at x=1 has the negative variance"),
        ({"covariance": np.eye(2)}, r"\(2, 2\)"),
        ({"fractional_covariance": [np.eye(3)] * 3}, "depends on the parameters"),
        ({"sources": {"flux": [1, 2]}}, "'flux'"),
        ({"covarience": np.eye(3)}, "Did you mean 'covariance'"),
        ({"interpolation": "spline"}, "'linear', 'cubic'"),
    ],
)
def test_bad_systematics_are_named(systematics, message):
    with pytest.raises(FitkitError, match=message):
        Model.from_grid([X], MEANS, **systematics)


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda x: [1 / (x - 2) ** 2], "failed at x=2.*ZeroDivisionError"),
        (lambda x: [np.nan if x > 1.5 else 1], r"failed at x=2.*nan at index \[0\]"),
        (lambda x: np.ones(1 if x < 1.5 else 2), r"\(2,\)"),
        (lambda y: [y], r"take \['x'\] as keywords"),
    ],
)
def test_a_failing_function_is_named_with_its_point(predict, message):
    with pytest.raises(FitkitError, match=message):
        CostFunction(Model.from_function([X], predict), [1]).fit()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Model.from_grid([X], MEANS[:2]), r"\(2, 3\)"),
        (
            lambda: CostFunction(Model.from_grid([X], MEANS - 4.5), [1, 1, 1]),
            "bin 0 is -0.5 at x=0",
        ),
        (lambda: Model.from_grid([X, X], MEANS[..., None]), "name of its own"),
        (lambda: Model.from_grid([X], np.ones((3, 20001))), "20001 bins"),
        (
            lambda: CostFunction(Model.from_grid([Parameter("x", [0, 1, 2])], MEANS), [1, 1, 1])(3),
            "outside the model's grid",
        ),
        (lambda: Parameter("x", [0, 2, 1]), "Node 2 of 'x' is 1, after 2"),
        (lambda: Parameter("x", [0, 2], limits=(0, 1)), "outside its limits"),
        (lambda: Parameter("x", [0, 1], limits=(1, 0)), "the lower first"),
        (lambda: Parameter("x", np.linspace(0, 6, 4), period=6), "`endpoint` set to false"),
    ],
)
def test_bad_grids_are_named(build, message):
    with pytest.raises(FitkitError, match=message):
        build()


def test_a_share_that_looks_like_a_percentage_is_reported():
    with pytest.warns(FitkitWarning, match="500% or more"):
        Model.from_grid([X], MEANS, fractional_sources={"flux": 5})


def test_an_absolute_covariance_given_as_a_fractional_one_is_noticed():
    with pytest.warns(FitkitWarning, match="median of 900%"):
        Model.from_grid([X], MEANS, fractional_covariance=np.diag([64, 81, 100]))
    # One thin bin is no sign of that. Any warning fails a test.
    Model.from_grid([X], MEANS, fractional_covariance=np.diag([0.01, 0.04, 100]))


def test_slips_in_the_arguments_are_named():
    model = Model.from_grid([X], MEANS)
    with pytest.raises(FitkitError, match="with_data"):
        CostFunction(CostFunction(model, [4, 5, 6]).model, [5, 5, 5])
    with pytest.raises(FitkitError, match="free_normalisations has rows that differ"):
        CostFunction(model, [4, 5, 6], free_normalisations=[[0], [0, 1]])
