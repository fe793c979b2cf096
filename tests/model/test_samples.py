"""Samples and their variations are read right, or refused with their name and bin."""

import boost_histogram as bh
import numpy as np
import pytest

from fitkit import (
    CostFunction,
    Dataset,
    Factor,
    FitkitError,
    FitkitWarning,
    GaussianCost,
    Model,
    Norm,
    Nuisance,
    Parameter,
    Sample,
    Shape,
    Spline,
    Vectorised,
)
from fitkit.model.fingerprint import fingerprint

STRENGTH = Parameter("strength", [0, 1, 2], limits=(0, None))
MASS = Parameter("mass", np.linspace(1, 2, 6))
COUNTS = [25, 12, 9]
RATIOS = np.array([[0.8, 1.1, 1], [1, 1, 1], [1.1, 0.7, 1.05], [1.3, 0.6, 1.2]])


def model_with(variations, background=(20.0, 10, 5), **options):
    samples = [
        Sample("signal", [1.0, 2, 3], scale="strength"),
        Sample("background", background, variations=variations),
    ]
    return Model.from_samples([STRENGTH], samples, **options)


def value(model, counts=COUNTS):
    return CostFunction(model, counts)(strength=1)


def histogram(values, variances=None, high=3):
    filled = bh.Histogram(bh.axis.Regular(len(values), 0, high), storage=bh.storage.Weight())
    filled[...] = np.column_stack([values, values if variances is None else variances])
    return filled


def test_a_spline_is_the_same_however_it_is_given():
    background = np.array([20.0, 10, 5])
    order = [2, 0, 3, 1]
    expected = value(model_with({"a": Spline(sigmas=[-1, 0, 1, 2], ratios=RATIOS)}))
    for spline in (
        Spline(sigmas=np.array([-1, 0, 1, 2])[order], ratios=RATIOS[order]),
        Spline(sigmas=[-1, 1, 2], ratios=RATIOS[[0, 2, 3]]),
        Spline(sigmas=[-1, 0, 1, 2], counts=7 * RATIOS),
        Spline(sigmas=[-1, 1, 2], counts=[histogram(background * r) for r in RATIOS[[0, 2, 3]]]),
    ):
        assert value(model_with({"a": spline})) == pytest.approx(expected)
    assert expected < value(model_with({})) - 0.1


def test_ratios_in_a_bin_without_the_sample_do_not_matter():
    def with_last(ratio):
        ratios = np.column_stack([RATIOS[:, :2], np.full(4, ratio)])
        return value(model_with({"a": Spline(sigmas=[-1, 0, 1, 2], ratios=ratios)}, [20, 10, 0]))

    assert with_last(0) == with_last(1)


@pytest.mark.parametrize(
    ("variation", "message"),
    [
        (Spline(sigmas=[-1, 0, 1], ratios=RATIOS[:3] * [1, 1.1, 1]), r"at 0 sigma is 1.1 in bin 1"),
        (Spline(sigmas=[0, 1], ratios=[[1, 1, 1], [1, 1, -0.2]]), r"-0.2 in bin 2.*negative"),
        (Spline(sigmas=[1, 1], ratios=RATIOS[:2]), "sigma 1 stands twice"),
        (Spline(sigmas=[-1, 1], ratios=RATIOS[:3]), r"shape \(3, 3\).*\(2, 3\)"),
        (Spline(sigmas=[0, 1], counts=[[2, 0, 1], [2, 0.5, 1]]), r"bin 1 is empty.*Merge"),
        (Spline(sigmas=[0, 1]), "either `ratios` or `counts`"),
        (Norm(down=-0.1, up=0.1), r"`down` is -0.1 in bin 0.*0.9 for 10% less"),
        (Shape(down=[1, 2], up=[1, 2]), r"shape \(2,\)"),
        (Shape(down=[1, np.nan, 2], up=[1, 2, 3]), r"nan at index \[1\]"),
        (Factor([0.1, 0.2, 0.1]), r"error 0.2 in bin 1.*`per_bin`"),
        (Factor(-0.1), "is -0.1 in bin 0"),
        (Factor(constraint="poisson"), "has no `error`"),
        (Factor(per_bin=[True, False, True]), "the number of its factor"),
        (Spline(sigmas=[1], ratios=[[1, np.nan, 2]]), "nan in bin 1.*Give 1 there"),
        (0.1, "Norm, Shape, Spline or Factor"),
    ],
)
def test_a_bad_variation_is_refused_with_its_sample(variation, message):
    with pytest.raises(FitkitError, match=message) as refusal:
        model_with({"scale": variation})
    assert "'background'" in str(refusal.value)
    assert "'scale'" in str(refusal.value)


@pytest.mark.parametrize(
    "other", [Factor(0.1, constraint="poisson"), Factor(), Norm(down=0.9, up=1.1)]
)
def test_one_name_has_one_kind_of_constraint(other):
    samples = [
        Sample("first", [1.0], variations={"rate": Factor(0.1)}),
        Sample("second", [1.0], variations={"rate": other}),
    ]
    with pytest.raises(FitkitError, match=r"'rate' is .*Gaussian.*'first', but .*'second'"):
        Model.from_samples([STRENGTH], samples)


def test_a_negative_total_is_refused_and_a_negative_sample_is_not():
    interference = Sample("interference", [0, -1, 0])
    samples = [
        Sample("signal", [1, 2, 3], scale="strength"),
        Sample("rest", [20, 3, 5]),
        interference,
    ]
    assert value(Model.from_samples([STRENGTH], samples), [21, 4, 8]) == pytest.approx(0)
    with pytest.raises(FitkitError, match=r"-2 in bin 1.*'background' has -4.*Merge"):
        CostFunction(model_with({}, [20, -4, 5]), [21, 1, 8])


def test_a_negative_total_counts_only_where_it_is_a_mean_of_counts():
    model = model_with({}, [20, -1, 5])  # which the signal hides, except at a strength of 0
    with pytest.raises(FitkitError, match="-1 in bin 1 at strength=0"):
        CostFunction(model, [21, 1, 8])
    assert CostFunction(model, Dataset([21, 1, 8], mask=[1]))(1) == pytest.approx(0)
    assert GaussianCost(model, [20, -2, 5], covariance=np.eye(3))(0) == pytest.approx(1)
    grid = Sample("grid", np.outer([1, 1, 1, 1, 1, -3], [1, 2, 3]))
    with pytest.raises(FitkitError, match="-4 in bin 2 at mass=2, where the sample 'grid'"):
        CostFunction(Model.from_samples([MASS], [grid, Sample("rest", [9, 9, 5])]), COUNTS)


@pytest.mark.parametrize("undefined", [0, np.nan])
def test_an_empty_bin_needs_no_ratio(undefined):
    def model(ratio):
        variations = {
            "a": Spline(sigmas=[0, 1], ratios=[[1, ratio, 1], [1.1, ratio, 0.8]]),
            "b": Norm(down=[0.9, ratio, 0.8], up=[1.1, ratio, 1.3]),
        }
        return model_with(variations, [20, 0, 5])

    assert fingerprint(model(undefined)) == fingerprint(model(1))


def test_a_spline_takes_its_rows_by_channel_or_by_knot():
    def model(**rows):
        samples = [
            Sample("signal", {"far": [1.0, 2]}, scale="strength"),
            Sample(
                "background",
                {"near": [20.0], "far": [10.0, 5]},
                variations={"a": Spline(sigmas=[-1, 1], **rows)},
            ),
        ]
        return fingerprint(Model.from_samples([STRENGTH], samples))

    expected = model(ratios=[[1, 0.5, 1], [1, 2, 1.2]])
    assert model(ratios={"far": [[0.5, 1], [2, 1.2]]}) == expected
    assert model(ratios=[{"far": [0.5, 1]}, {"far": [2, 1.2]}]) == expected
    assert model(counts={"far": [[5, 5], [20, 6]]}) == expected
    assert model(counts=[{"far": [5, 5]}, {"far": [20, 6]}]) == expected


def test_arrays_beside_a_2d_histogram_are_never_taken_in_another_order():
    plane = np.arange(6.0).reshape(2, 3) + 10

    def cost(variation, order="C"):
        samples = [
            Sample("signal", plane[::-1] / 5, scale="strength"),
            Sample("background", plane, variations={"a": variation}),
        ]
        model = Model.from_samples([STRENGTH], samples, mc_errors=plane / 200)
        return CostFunction(model, Dataset(2 * plane[:, ::-1], order=order))

    up = plane**1.1
    expected = cost(Shape(down=plane, up=up))(1)
    assert cost(Shape(down=plane, up=up), "F")(1) == pytest.approx(expected, rel=1e-9)
    assert cost(Shape(down=plane, up=up.ravel()))(1) == expected
    with pytest.raises(FitkitError, match="a flat array in `up` of the variation 'a'"):
        cost(Shape(down=plane, up=up.ravel("F")), "F")
    for swapped in (Shape(down=plane, up=up.T), Spline(sigmas=[1], ratios=up.T[None])):
        with pytest.raises(FitkitError, match="the axes may be swapped"):
            cost(swapped)


def test_the_bins_of_a_splines_histograms_are_checked():
    def histogram(last_edge):
        return bh.Histogram(bh.axis.Variable([0, 1, 2, last_edge])).fill([0.5, 1.5, 2.5])

    with pytest.raises(FitkitError, match="edge 3 is 4 in the sample 'background' but 5 in"):
        model_with({"a": Spline(sigmas=[1], ratios=[histogram(5)])}, histogram(4))


@pytest.mark.parametrize(
    ("variation", "message"),
    [
        (Norm(down=0.1, up=0.1), "by 0.1 and 0.1.*such as 0.9 and 1.1"),
        (Norm(down=90, up=110), "by 90 and 110"),
        (Shape(down=[-2, -1, 0], up=[2, 1, 0]), "not shifts or ratios"),
        (Shape(down=[0.9, 0.9, 1], up=[1.1, 1.2, 1]), "not shifts or ratios"),
        (Factor(5), "500% or more"),
    ],
)
def test_a_variation_that_seems_to_be_in_another_form_is_warned_of(variation, message):
    with pytest.warns(FitkitWarning, match=f"'a' of the sample 'background'.*{message}"):
        model_with({"a": variation})


def test_a_fixed_nuisance_is_not_given_its_value_by_a_flag():
    with pytest.raises(FitkitError, match="Give True or False, and its `value`"):
        model_with({"a": Factor()}, nuisances={"a": Nuisance(fixed=0)})


def test_a_scale_on_nodes_multiplies_the_counts_and_their_shifts():
    def cost(scale):
        shape = {"a": Shape(down=[3, 0, 1], up=[1, 2, 2])}
        signal = Sample("signal", [2, 0, 1], scale=scale, parameters=["mass"], variations=shape)
        return CostFunction(Model.from_samples([MASS], [signal, Sample("b", [20, 9, 5])]), COUNTS)

    expected = cost(lambda mass: 3 * mass)(1.33)
    assert cost(3 * MASS.nodes[:, None])(1.33) == pytest.approx(expected, rel=1e-9)
    assert cost(np.outer(MASS.nodes, [3, 3, 3]))(1.33) == pytest.approx(expected, rel=1e-9)
    with pytest.raises(FitkitError, match=r"the scale is 2\.0\. Give the names of parameters"):
        Model.from_samples([MASS], [Sample("signal", [2, 0, 1], scale=2.0)])


def test_samples_may_cover_some_channels():
    samples = [
        Sample("signal", {"far": [1.0, 2]}, scale="strength"),
        Sample(
            "background",
            {"near": [20.0], "far": [10.0, 5]},
            variations={"flux": Norm(down={"far": 0.9}, up={"far": 1.2})},
        ),
        Sample("rare", lambda strength: {"near": [strength**2]}),
    ]
    flat = [
        Sample("signal", [0.0, 1, 2], scale="strength"),
        Sample(
            "background",
            [20.0, 10, 5],
            variations={"flux": Norm(down=[1, 0.9, 0.9], up=[1, 1.2, 1.2])},
        ),
        Sample("rare", lambda strength: [strength**2, 0, 0]),
    ]
    data = Dataset({"near": [25], "far": [12, 9]})
    cost = CostFunction(Model.from_samples([STRENGTH], samples), data)
    assert cost(2) == pytest.approx(CostFunction(Model.from_samples([STRENGTH], flat), COUNTS)(2))
    with pytest.raises(FitkitError, match="same order"):
        CostFunction(Model.from_samples([STRENGTH], samples, channels=["far", "near"]), data)
    with pytest.raises(FitkitError, match=r"'flux'.*no channel 'near'"):
        Model.from_samples(
            [STRENGTH],
            [
                Sample("a", {"far": [1, 1]}, variations={"flux": Factor(channels=["near"])}),
                samples[1],
            ],
        )


def test_histograms_must_share_their_binning():
    with pytest.raises(FitkitError, match=r"binning differs.*'other'"):
        Model.from_samples(
            [STRENGTH],
            [Sample("one", histogram([1, 2])), Sample("other", histogram([1, 2], high=4))],
        )
    shape = Shape(down=histogram([1, 2, 3]), up=histogram([1, 2, 3], high=4))
    with pytest.raises(FitkitError, match=r"binning differs.*`up` of the variation 'a'"):
        model_with({"a": shape}, histogram([1, 2, 3]))


def test_mc_errors_come_from_the_histograms_variances():
    from_variances = model_with({}, histogram([20, 10, 5], [4, 9, 0]), mc_errors=True)
    by_hand = model_with({"stat": Factor([0.1, 0.3, 0], per_bin=True)})
    assert value(from_variances) == pytest.approx(value(by_hand))
    with pytest.raises(FitkitError, match="none has any"):
        model_with({}, mc_errors=True)


def test_a_grid_may_depend_on_some_parameters():
    def peak(mass):
        return np.array([mass, 3 - mass, mass**2])

    def cost(counts):
        samples = [
            Sample("signal", counts, scale="strength", variations={"a": Norm(down=0.8, up=1.1)}),
            Sample("background", [20.0, 10, 5]),
        ]
        return CostFunction(Model.from_samples([STRENGTH, MASS], samples), COUNTS)

    on_grid = cost([peak(mass) for mass in MASS.nodes])
    assert on_grid(strength=7, mass=1.33) == pytest.approx(cost(peak)(strength=7, mass=1.33))
    held = {"mass": 1.33}
    assert on_grid.fit(fixed=held).fval == pytest.approx(cost(peak).fit(fixed=held).fval)
    with pytest.raises(FitkitError, match="outside the model's grid"):
        on_grid(strength=1, mass=2.5)


def test_the_shape_of_a_function_follows_its_size():
    def cost(counts, **scale):
        shape = Shape(down=[0.5, 2, 3.3], up=[1.5, 2, 2.7])
        samples = [Sample("signal", counts, variations={"a": shape}, **scale)]
        return CostFunction(Model.from_samples([STRENGTH], samples), COUNTS)

    function = cost(lambda strength: strength * np.array([1, 2, 3]))
    assert function(5) == pytest.approx(cost([1, 2, 3], scale="strength")(5))


def test_variations_follow_the_datas_order_of_axes():
    background = np.array([[20.0, 10, 5], [8, 9, 4]])
    counts = np.array([[25, 12, 9], [3, 12, 4]])
    variations = {"a": Shape(down=background - np.eye(2, 3) * 3, up=background * 1.1)}
    samples = [
        Sample("signal", lambda strength: strength * np.eye(2, 3)),
        Sample("background", background, variations=variations),
    ]
    model = Model.from_samples([STRENGTH], samples, mc_errors=0.1 * np.eye(2, 3))
    by_rows, by_columns = (CostFunction(model, Dataset(counts, order=order)) for order in "CF")
    assert by_columns(1) == pytest.approx(by_rows(1))


def test_a_nuisances_settings_are_checked():
    rate = {"rate": Factor()}
    fixed = model_with(rate, nuisances={"rate": Nuisance(value=1.5, fixed=True)})
    bounded = model_with(rate, nuisances={"rate": Nuisance(limits=(1.5, 2))})
    assert value(fixed) == pytest.approx(value(model_with({}, [30, 15, 7.5])))
    assert value(bounded) == pytest.approx(value(fixed))
    for nuisances, message in [
        ({"rat": Nuisance()}, "Did you mean 'rate'"),
        ({"rate": Nuisance(value=-1)}, "value -1 and the limits"),
        ({"rate": Nuisance(measurement=1)}, "is free"),
    ]:
        with pytest.raises(FitkitError, match=message):
            model_with(rate, nuisances=nuisances)


def test_the_hash_covers_the_variations():
    def hashed(up=1.1, **options):
        model = model_with({"a": Norm(down=0.9, up=up)}, **options)
        return fingerprint(CostFunction(model, COUNTS).experiments)

    others = [hashed(1.2), hashed(mc_errors=0.1), hashed(nuisances={"a": Nuisance(fixed=True)})]
    assert hashed() == hashed()
    assert len({hashed(), *others}) == 4


def test_a_vectorised_function_is_called_once_for_many_points():
    sizes = []

    @Vectorised
    def predict(strength):
        sizes.append(len(strength))
        return {"near": 20 + np.outer(strength, [1.0]), "far": 5 + np.outer(strength**2, [1, 2])}

    cost = CostFunction(Model.from_function([STRENGTH], predict), COUNTS)
    assert cost.model.means_at(np.arange(4.0)[:, None])[3] == pytest.approx([23, 14, 23])
    assert sizes[-1] == 4
    with pytest.raises(FitkitError, match="first axis"):
        Model.from_function([STRENGTH], Vectorised(lambda strength: np.array([strength] * 3)))


def test_one_function_may_return_all_the_sources():
    calls = []

    def sources(strength):
        calls.append(strength)
        return {"a": np.array([1, 2, 0]) * strength, "b": np.array([2.0, 0, strength])}

    def cost(given):
        model = Model.from_function(
            [STRENGTH], lambda strength: strength + np.full(3, 9), sources=given
        )
        return CostFunction(model, COUNTS)

    apart = cost({name: lambda strength, name=name: sources(strength)[name] for name in "ab"})
    together = cost(sources)
    expected = apart(1.7)
    calls.clear()
    assert together(1.7) == pytest.approx(expected)
    assert calls == [1.7]


def test_a_function_scales_fixed_counts_and_their_shifts():
    rate = Parameter("rate", [0, 1, 2], limits=(0, None))
    counts = {"near": [20.0, 0.0], "far": [5.0]}

    def cost(scale, near):
        shape = Shape(down=np.multiply([18, 0, 5], near), up=np.multiply([23, 2, 6], near))
        scaled = {"near": np.multiply(counts["near"], near[:2]), "far": counts["far"]}
        samples = [
            Sample("signal", scaled, scale=scale, variations={"tilt": shape}, parameters=[]),
            Sample("flat", {"near": [3, 3], "far": [3]}),
        ]
        return CostFunction(Model.from_samples([rate], samples), [40, 8, 9])

    driven = cost(lambda rate: {"near": [rate, rate**2]}, [1, 1, 1])
    assert driven(1.5) == pytest.approx(cost((), [1.5, 2.25, 1])(0))
    with pytest.raises(FitkitError, match="one for each bin"):
        cost(lambda rate: [rate, rate], [1, 1, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mc_error": True}, "Did you mean 'mc_errors'"),
        ({"correlations": np.eye(2)}, "Give a dict"),
        ({"correlations": {0: 0.5}}, "no nuisance 0"),
    ],
)
def test_a_misspelt_option_or_one_of_the_wrong_kind_is_named(options, message):
    sample = Sample("signal", [3, 4], scale="x", variations={"flux": Norm(down=0.9, up=1.1)})
    with pytest.raises(FitkitError, match=message):
        Model.from_samples([Parameter("x", [0, 1])], [sample], **options)
