import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import rich.console
from reference import counting

from fitkit import CostFunction, Factor, FCScanner, Model, Parameter, Sample, ToyFactory
from fitkit.printing import Table, as_html, as_text, rounded

ODD = "<b>a&b</b> [red]x[/blue] :smile: $\\nu$"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def scan():
    cost = counting(10, 3, np.arange(31))
    return FCScanner(cost, ToyFactory(cost, seed=7)).scan(400, workers=1)


def test_columns_line_up_and_control_characters_are_spelled_out():
    table = Table(["Name", "n"], [["中文", 1], ["a\x1b[2J\n", 22]])
    assert as_text(["Title", table, Table(["Empty"], [])]).splitlines() == [
        "Title",
        "",
        "Name         n",
        "---------------",
        "中文         1",
        "a\\x1b[2J\\n   22",
    ]
    assert Page(as_html([table])).texts == ["Name", "n", "中文", "1", "a\\x1b[2J\\n", "22"]


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (7.0004, 3.16, "7.0"),
        (0.0024312, 5.1e-5, "0.002431"),
        (7.534e-5, 1.8e-6, "7.53e-05"),
        (123456, 2300, "123500"),
        (0.0999, 0.0999, "0.10"),
        (-1e-4, 0.5, "0.00"),
        (1.23456789, 0, "1.23457"),
        (1.5, np.nan, "1.5"),
    ],
)
def test_values_are_rounded_to_their_errors(value, error, text):
    assert rounded(value, error) == text


def test_rounding_never_moves_a_value_by_more_than_a_twentieth_of_its_error():
    rng = np.random.default_rng(1)
    for _ in range(2000):
        error = 10 ** rng.uniform(-50, 50)
        value = error * rng.normal() * 10 ** rng.uniform(-3, 9)
        assert abs(float(rounded(value, error)) - value) <= 0.051 * error


def test_a_fit_prints_its_closed_form():
    fit = counting(10, 3, np.arange(31)).fit()
    assert "-2 ln L = 0.000 (converged" in str(fit)
    assert ["signal", "7.0", "3.2", "-2.8", "+3.5"] in [x.split() for x in repr(fit).splitlines()]
    assert "NOT CONVERGED" in str(replace(fit, valid=False))
    assert "at a limit" in str(counting(1, 3, np.arange(31)).fit())


def test_labels_stay_text():
    signal = Parameter(ODD, np.arange(31), limits=(0, 30))
    model = Model.from_grid([signal], signal.nodes[:, None] + 3.0, sources={ODD: [1.0]})
    cost = CostFunction(model, [10], label=ODD)
    scan = FCScanner(cost, ToyFactory(cost, seed=1)).scan(100, refine=(), workers=1)
    for result, times in ((cost.fit(), 3), (scan, 2)):
        page, terminal = Page(result._repr_html_()), io.StringIO()
        assert page.tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
        assert sum(ODD in text for text in page.texts) == str(result).count(ODD) == times
        rich.console.Console(file=terminal, width=200).print(result)
        assert terminal.getvalue().count(ODD) == times


def test_a_scan_prints_settings_intervals_and_refusals(scan):
    cells = Page(scan._repr_html_()).texts
    assert cells[cells.index("seed") + 1] == "7"
    assert cells[cells.index("signal") + 1 :][:2] == ["31 from 0 to 30", "7"]
    ends = [end.split(" ± ") for end in cells[cells.index("90%") + 1].strip("[]").split(", ")]
    for (value, error), published in zip(np.array(ends, float), (2.63, 13.50), strict=True):
        assert abs(value - published) < 4 * error  # Feldman and Cousins, Table IV
    assert cells[cells.index("99%") + 1].startswith("refused. 400 toys a point are too few")
    assert "too few" in str(scan)


def test_a_scan_without_settings_or_a_best_fit_prints(scan):
    text = str(replace(scan, settings={}, best_fit=None))
    assert "90%" in text
    assert "Best fit" not in text
    assert "refused" in str(replace(scan, settings={"refine": [90]}))


def test_a_scan_prints_all_its_toys():
    cost = counting(3, 3.0, np.arange(31))
    result = FCScanner(cost, ToyFactory(cost, seed=1)).scan(500, over={"signal": [0, 4, 8]})
    assert result.total_toys > 1500
    assert f"further points with {result.total_toys:,} toys" in repr(result)


@pytest.mark.parametrize(
    ("template", "value", "error"), [(1e8, "4.00e-06", "2.0e-07"), (2, "200", "10")]
)
def test_a_free_factor_is_rounded_to_its_error(template, value, error):
    # The second bin alone measures the factor, as 400 ± 20 events.
    samples = [
        Sample("signal", [1, 0], scale="signal"),
        Sample("background", [0, template], variations={"rate": Factor()}),
    ]
    model = Model.from_samples([Parameter("signal", [0, 10, 20], limits=(0, 20))], samples)
    last_row = str(CostFunction(model, [9, 400]).fit(minos=False)).splitlines()[-1]
    assert last_row.split() == ["rate", value, error]


def two_rates():
    axes = [Parameter(name, np.linspace(0, 300, 7), limits=(0, 300)) for name in "ab"]
    cost = CostFunction(Model.from_function(axes, lambda a, b: [a + 100, b + 100]), [130, 100])
    return FCScanner(cost, ToyFactory(cost, seed=1))


def test_a_p_value_prints_what_was_tested_and_how():
    p = two_rates().p_value({"a": 0}, relative_error=0.1, workers=1)
    first, second = str(p).splitlines()
    assert first.startswith(f"p = {rounded(p.value, p.error)} ± ")
    assert f"({p.sigmas('one-sided'):.2f}σ one-sided, " in first
    assert first.endswith("at a = 0, with b profiled")
    q = 2 * (100 - 130 + 130 * np.log(1.3))
    assert second.endswith(f"toys by importance sampling, for a statistic of {q:.4g}")

    at_best_fit = str(two_rates().p_value({"a": 30}, fixed={"b": 0}, workers=1))
    assert "(0.00σ two-sided) at a = 30, with b fixed at 0\n" in at_best_fit


def test_a_scan_prints_the_intervals_of_a_line_within_a_plane():
    result = two_rates().scan(500, over={"a": [0, 50, 100], "b": [0]}, adaptive=0.95, refine=[])
    (interval,) = result.intervals("a", 0.95, at={"b": 0})
    cells = Page(result._repr_html_()).texts
    assert cells[cells.index("95%") + 1 :][:2] == ["0", interval.text]


def test_a_plane_prints_where_its_region_reaches_a_limit_or_the_end_of_the_nodes():
    over = {"a": [0, 30, 100], "b": [0, 1, 2]}
    result = two_rates().scan(500, over=over, refine=[], workers=1)
    assert " and b = 0 to 2.00 (open); " in str(result)


def test_a_wide_table_wraps_between_words_and_loses_nothing():
    row = ["a_long_name"] * 8 + ["fractional_covariance, cross_section"]
    words = as_text([Table([], [row])]).split()
    assert words == " ".join(row).split()


def test_an_error_that_a_limit_cuts_off_is_flagged():
    """10 events on a background of 3 give 7.0 −2.8 +3.5, where nothing is in the way."""
    free = counting(10, 3, np.arange(31)).fit()
    assert free.minos_at_limit == {"signal": (False, False)}
    assert "cut off" not in str(free)

    signal = Parameter("signal", [0, 5, 9], limits=(0, 9))
    fit = CostFunction(Model.from_function([signal], lambda signal: [signal + 3]), [10]).fit()
    assert fit.minos["signal"][1] == pytest.approx(2, abs=0.01)
    assert fit.minos_at_limit == {"signal": (False, True)}
    assert "upper error cut off at the limit 9" in str(fit)

    phase = Parameter("phase", np.linspace(-3, 3, 7), period=2 * np.pi)
    model = Model.from_function([phase], lambda phase: [100 + np.cos(phase)])
    fit = CostFunction(model, [102]).fit()
    assert fit.minos_at_limit == {"phase": (True, True)}
    assert "half a period" in fit._repr_html_()
