import gzip

import numpy as np
import pytest
import uproot
from analysis_files import (
    AMPLITUDE,
    CARD,
    COUNTS,
    EDGES,
    ENERGY,
    GRID,
    SLOPE,
    cost,
    histogram,
    write,
)
from scipy.special import ndtr

from fitkit import (
    Constraint,
    CostFunction,
    FCScanner,
    FitkitError,
    FitkitWarning,
    Model,
    ToyFactory,
    combine,
    load_result,
    read_card,
    save_exchange,
    save_result,
    write_card,
)

POINT = {"amplitude": 0.43, "slope": 0.3}
DATA = 'data = "data.root:selected"'


def value(folder, card):
    return read_card(write(folder, card)).cost(**POINT)


def test_a_card_runs_the_scan_that_a_script_does(tmp_path):
    text = "fixed.slope = 0.5\n" + CARD + 'ensemble = "nominal"\ncl = 0.9\n'
    card = read_card(write(tmp_path, text + "over.amplitude = {start = 0, stop = 1, count = 4}"))
    ours = cost()
    scanner = FCScanner(ours, ToyFactory(ours, seed=5, ensemble="nominal"))
    over = {"amplitude": np.linspace(0, 1, 4)}
    expected = scanner.scan(200, over=over, fixed={"slope": 0.5}, refine=[0.9])
    assert card.scan().intervals("amplitude", 0.9) == expected.intervals("amplitude", 0.9)
    assert card.fit().values == ours.fit(fixed={"slope": 0.5}).values
    assert card.output == tmp_path / "card-scan.root"
    with pytest.raises(FitkitError, match="Raise n_toys to 1000"):
        card.scan(cl=0.99)


@pytest.mark.parametrize("over", ['over = "slope"', 'over = ["slope"]', "over.slope = true"])
def test_a_name_stands_for_its_own_nodes(tmp_path, over):
    np.testing.assert_equal(read_card(write(tmp_path, CARD + over)).over, {"slope": SLOPE.nodes})


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("adaptive = true\ncl = 0.9", {"adaptive": 0.9}),
        ('up_to = { sigmas = 4, convention = "two-sided" }', {"up_to": 1 - 2 * ndtr(-4)}),
    ],
)
def test_adaptive_and_weighted_scans_run_and_save(tmp_path, lines, options):
    text = "fixed.slope = 0.5\n" + CARD.replace("200", "4000") + lines
    saved = load_result(save_result(read_card(write(tmp_path, text)).scan(), tmp_path / "a.root"))
    ours = cost()
    expected = FCScanner(ours, ToyFactory(ours, seed=5)).scan(4000, fixed={"slope": 0.5}, **options)
    (level,) = options.values()
    assert saved.settings == expected.settings
    assert saved.intervals("amplitude", level) == expected.intervals("amplitude", level)


def test_a_card_as_people_save_it(tmp_path):
    write(tmp_path)
    text = "# title\n\n" + CARD.replace("limits", "Limits").replace("200", "2e2")
    saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    (tmp_path / "a.TOML.gz").write_bytes(gzip.compress(saved))
    card = read_card(tmp_path / "a.TOML.gz")
    assert card.cost(**POINT) == cost()(**POINT)
    assert (card.settings.n_toys, card.output.name) == (200, "a-scan.root")
    assert card.stem == "a"


@pytest.mark.parametrize(
    "line",
    [
        "data = [31, 38, 35, 44, 41]",
        'data = "counts.csv:n"',
        'data = { source = "comma.csv:n", decimal = "," }',
        f'data = {{ source = "counts.csv:n", axes = {{ edges = {EDGES.tolist()} }} }}',
        'data = { source = ["events.root:t"], weight = "w", cuts.good = 1, '
        f'bins.e = {EDGES.tolist()} }}\ndata_weights = "ignore"',
    ],
)
def test_every_kind_of_source_gives_the_same_cost(tmp_path, line):
    (tmp_path / "counts.csv").write_text("e,n\n" + "".join(f"1,{n}\n" for n in COUNTS))
    (tmp_path / "comma.csv").write_text("e;n\n" + "".join(f"1;{n:.0f},000\n" for n in COUNTS))
    with uproot.recreate(tmp_path / "events.root") as top:
        good = np.repeat([1, 0], 5)
        top["t"] = {"e": np.tile(ENERGY, 2), "w": np.tile(COUNTS, 2), "good": good}
    assert value(tmp_path, CARD.replace(DATA, line)) == cost()(**POINT)


def test_a_decimal_mark_at_the_top_reaches_a_grid_in_a_table(tmp_path):
    grid = np.round(GRID, 3)
    rows = [
        [a, s, *grid[i, j]]
        for i, a in enumerate(AMPLITUDE.nodes)
        for j, s in enumerate(SLOPE.nodes)
    ]
    lines = [";".join(f"{x:.3f}".replace(".", ",") for x in row) for row in rows[::-1]]
    (tmp_path / "grid.csv").write_text("\n".join(["Amplitude;Slope;a;b;c;d;e", *lines]))
    text = 'decimal = ","\n' + CARD.replace("mc.root:prediction", "grid.csv")
    assert value(tmp_path, text) == pytest.approx(cost()(**POINT), abs=1e-3)


def test_a_grid_from_one_source_a_node(tmp_path):
    np.savez(tmp_path / "a.npz", **{f"n{i}{j}": GRID[i, j] for i, j in np.ndindex(6, 5)})
    sources = [[f"a.npz:n{i}{j}" for j in range(5)] for i in range(6)]
    text = CARD
    for parameter, limits in ((AMPLITUDE, "[0, 1]"), (SLOPE, "[-1, 1]")):
        text = text.replace(limits, f"{limits}\nnodes = {parameter.nodes.tolist()}")
    assert value(tmp_path, text.replace('"mc.root:prediction"', str(sources))) == cost()(**POINT)
    with pytest.raises(FitkitError, match="has 5 where it needs 6 for 'amplitude'"):
        value(tmp_path, text.replace('"mc.root:prediction"', str(sources[1:])))


def test_masks_groups_and_constraints(tmp_path):
    extra = "\nmask = 0\nwithin = [-inf, 2.2]\nfree_normalisations = [0, 0, 0, 0, -1]"
    text = CARD.replace(DATA, DATA + extra) + "[constraints.slope]\nvalue = 0.1\nerror = 0.4"
    model, data = cost().experiments[0][:2]
    ours = CostFunction(model, data.masked([0, 4]), free_normalisations=[0, 0, 0, 0, -1])
    assert value(tmp_path, text) == pytest.approx(ours(**POINT) + (0.2 / 0.4) ** 2)


def test_an_exchange_file_joins_a_cards_own_experiment(tmp_path):
    model = Model.from_grid([AMPLITUDE], GRID[:, 0], fractional_sources={"flux": 0.2})
    other = CostFunction(model, COUNTS)
    save_exchange(other, tmp_path / "other.root")
    text = CARD.replace(DATA, DATA + "\nfractional_sources.flux = 0.1")
    text += '[experiments.near]\nexchange = "other.root"'
    with pytest.raises(FitkitError, match=r"card.toml, .*shared ?= ?\[.flux.\]\)? correlates them"):
        value(tmp_path, text)
    joint = read_card(write(tmp_path, 'shared = "flux"\n' + text)).cost
    ours = combine(cost(fractional_sources={"flux": 0.1}), other, shared=["flux"])
    assert joint(**POINT) == pytest.approx(ours(**POINT), rel=1e-12)
    assert joint.labels == ("far", "near")


def test_a_constraint_that_an_exchange_file_has_too_is_not_counted_twice(tmp_path):
    save_exchange(cost() + Constraint(SLOPE, 0.1, 0.3), tmp_path / "a.root")
    text = 'experiments.a.exchange = "a.root"\nconstraints.slope = {value = 0.1, error = 0.3}'
    with pytest.raises(FitkitError, match="'slope constraint' with one value and error"):
        value(tmp_path, text)
    once = value(tmp_path, 'shared = ["slope constraint"]\n' + text)
    assert once == pytest.approx((cost() + Constraint(SLOPE, 0.1, 0.3))(**POINT))
    renamed = text.replace("constraints.slope = {", 'constraints.other = {parameter = "slope", ')
    with pytest.warns(FitkitWarning, match="slope = 0.1 ± 0.3 more than once"):
        value(tmp_path, renamed)


def test_a_written_card_keeps_its_settings(tmp_path):
    over = {"amplitude": np.geomspace(0.01, 1, 7)}
    path = write_card(cost(), tmp_path / "a.toml", over=over, fixed={"slope": 1}, cl=[0.9], seed=3)
    card = read_card(path)
    np.testing.assert_equal(card.over, over)
    assert (card.fixed, card.settings.cl, card.settings.seed) == ({"slope": 1}, [0.9], 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_toys", "ntoys", r"card.toml, scan: .* Did you mean 'n_toys'\?"),
        ("fractional_covariance", "fractional_cov", "experiments.far: .* 'fractional_covariance'"),
        ("[scan]", "[scna]", r"Did you mean 'scan'\?"),
        ("seed = 5", 'shared = ["a"]', "belongs at the top"),
        ("seed = 5", "seed = 5\nSeed = 6", "are one key"),
        ("200", '"200"', "scan.n_toys: Input should be a valid integer, but it is '200'"),
        ("200", "true", "scan.n_toys"),
        ("200", "0", "greater than or equal to 1"),
        ("seed = 5", "cl = 90", r"scan.cl\[0\]: .* such as 0.9"),
        ("seed = 5", "cl = { sigmas = 3 }", "'convention' is missing"),
        ("seed = 5", "cl = 0,9", "(?s)line 14.*cl = 0,9.*with a point"),
        ("seed = 5", "over.slop = [0, 1]", r"Did you mean 'slope'\?"),
        ("seed = 5", "over.slope = [0, 2]", "scan.over.slope: .* outside its limits"),
        ("seed = 5", "over.slope = {start = 0, stop = 1}", "scan.over.slope: 'count' is missing"),
        ("[0, 1]", "[0, 2*pi]", "evaluate no expressions"),
        ("[0, 1]", "[0, None]", "inf or -inf"),
        ("[0, 1]", "[0, 0.5]", "parameters.amplitude: .* outside its limits"),
        ("limits = [0, 1]", r'label = "$\theta$"', "single quotes"),
        ("limits = [0, 1]", r'label = "$\Delta$"', "single quotes"),
        ("limits = [0, 1]", "label = “a”", "plain quotes"),
        ("[scan]", "[parameters.extra]\n[scan]", "nodes of 'extra'|shape"),
        (DATA, "", "experiments.far: 'data' is missing"),
        (DATA, "data = data.root", "Put text in quotes"),
        (DATA, 'data = "dta.root:selected"', r"experiments.far.data: .* Did you mean 'data.root'"),
        (DATA, 'data = { sorce = "data.root" }', r"Did you mean 'source'\?"),
        (DATA, "data = [1, 2]", "The data have 2 bins and the model has 5"),
        (DATA, 'data = [1, "2"]', "'2' is not a number"),
        (DATA, DATA + '\nexchange = "a.root"', "Remove 'data'"),
        (DATA, DATA + "\nmask = [0.5]", "experiments.far.mask"),
        (DATA, DATA + "\nfree_normalisations = 0.5", "not whole numbers"),
        (DATA, DATA + '\ntotal_covariance = "mc.root:covariance"', 'Give form = "chi2"'),
        ("[experiments.far]", "[[experiments]]", "experiments: Input should be a table"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_fix(tmp_path, old, new, message):
    with pytest.raises(FitkitError, match=message):
        read_card(write(tmp_path, CARD.replace(old, new, 1)))


def test_each_root_file_is_opened_once(tmp_path, monkeypatch):
    card, opened, real = write(tmp_path), [], uproot.open
    monkeypatch.setattr(uproot, "open", lambda file, **kw: opened.append(file) or real(file, **kw))
    expected = read_card(card).cost(0.5, 0.2)
    assert len(opened) == 2
    monkeypatch.setattr("fitkit.files.root.MAX_OPEN", 1)
    assert read_card(card).cost(0.5, 0.2) == expected
    assert all(file.closed for file in opened)


def test_a_log_axis_warns_until_the_card_says_where_its_nodes_are(tmp_path):
    with uproot.recreate(tmp_path / "log.root") as top:
        top["grid"] = histogram(GRID[:3, 0], [1, 4, 16, 64], EDGES)

    def nodes(key):
        card = f"[parameters.mass]\n{key}\n[experiments.far]\n{DATA}\nexpected = 'log.root:grid'"
        return read_card(write(tmp_path, card)).cost.parameters[0].nodes.tolist()

    with pytest.warns(FitkitWarning, match=r"\[parameters.mass\], write centres ="):
        assert nodes("") == [2.5, 10, 40]
    assert nodes("centres = 'arithmetic'") == [2.5, 10, 40]
    assert nodes("centres = 'geometric'") == [2, 8, 32]
    assert nodes("nodes = [1, 4, 16]") == [1, 4, 16]
