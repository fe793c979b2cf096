import re

import pytest
from analysis_files import CARD, write

from fitkit import FitkitError, read_card

DATA = 'data = "data.root:selected"'
PYTHON = r"np\.|\b(None|True|False|dict|Dataset|Model)\b|[A-Z]\w+\(|=\{|\(low"


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 2000 + "]" * 2000,
        "a = " + "[" * 60 + "]" * 60,
        "a = " + "{b = " * 2000 + "1" + "}" * 2000,
        "a." * 100_000 + "b = 1",
        "[" + "'a' . " * 100_000 + "b]",
    ],
    ids=["lists", "fewer lists", "tables", "key", "heading"],
)
def test_deep_nesting_is_refused(tmp_path, text):
    (tmp_path / "card.toml").write_text(text)
    with pytest.raises(FitkitError, match="over 50 deep"):
        read_card(tmp_path / "card.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("limits = [0, 1]", "limits = [1, 0]", "the lower first"),
        ("limits = [0, 1]", "period = 1", "Leave out the end point"),
        ("limits = [0, 1]", "period = -2", "period of 'amplitude' is -2"),
        ("limits = [0, 1]", "value_labels.Normal = '1'", "the key 'Normal', which is no number"),
        ("limits = [0, 1]", "nodes = [0, 1]\ncentres = 'geometric'", "Remove it, or 'nodes'"),
        (DATA, DATA + "\ndata_weights = 'SUMW2'", "Did you mean 'sumw2'"),
        (DATA, DATA + "\nfree_normalisations = [[0], [0, 1]]", "rows that differ in length"),
        (DATA, "data = [-1, 2, 3, 4, 5]", "form"),
        (DATA, DATA + "\nmask = [0, 1, 2, 3, 4]", "Every bin is masked"),
        (DATA, "data = [[1, 2], [3]]", "the rows differ in length"),
        (DATA, DATA + "\nmask = [0, 0]", "each once"),
        (DATA, "data = { source = 'data.root', axes.edges = [1, 0] }", "increasing order"),
        (DATA, "data = { source = 'data.root', bins.x = [0, 1], cuts.x = [1, 0] }", "The cut"),
        (DATA, "data = 'https://example.invalid/data.root:h'", "data: https://.* is a URL"),
    ],
)
def test_messages_speak_of_cards(tmp_path, old, new, message):
    with pytest.raises(FitkitError, match=message) as caught:
        read_card(write(tmp_path, CARD.replace(old, new)))
    assert not re.search(PYTHON, str(caught.value))
