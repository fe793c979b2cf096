import pytest

from fitkit import read_card
from fitkit.cli.main import main
from fitkit_models.oscillation.combination import minos_t2k_2011


def test_the_examples_card_has_the_examples_likelihood(tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["example", "minos-t2k", "--write-card", "--toys", "300", "--out", str(tmp_path)])
    card, cost = read_card(tmp_path / "minos-t2k.toml"), minos_t2k_2011()
    assert card.settings.n_toys == 300
    for point in [(0.0, 0.0), (0.003, 1.0), (0.08, -2.0), (0.21, 3.1)]:
        assert card.cost(*point) == pytest.approx(cost(*point), abs=0.01)
    with pytest.raises(SystemExit, match="1"):  # it may have been edited
        main(["example", "minos-t2k", "--write-card", "--out", str(tmp_path)])
