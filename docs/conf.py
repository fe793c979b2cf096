"""Settings of the manual's site. contributing.md says how to build it."""

import re

from sphinx.application import Sphinx

import fitkit

project = "fitkit"
release = fitkit.__version__
root_doc = "contents"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_title = f"fitkit {release}"
html_show_copyright = False
highlight_language = "none"  # a block that names no language holds a table or a formula
smartquotes = False  # it would turn the -- of an option into a dash
myst_heading_anchors = 3

default_role = "code"  # the docstrings mark code as Markdown does
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
add_module_names = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False


def name_anchors(app: Sphinx, page: str, source: list[str]) -> None:
    """Write a page's HTML anchors as MyST's targets, so that the links to them are checked."""
    source[0] = re.sub(r'^<a id="(\w+)"></a>$', r"(\1)=", source[0], flags=re.MULTILINE)


# Classes that users get from fitkit, and whose constructors are not for them.
NOT_CONSTRUCTED = {"ExperimentFit", "FitResult", "Model", "ScanResult"}


def hide_constructors(
    app: Sphinx, kind: str, name: str, *details: object
) -> tuple[str, None] | None:
    """Show those classes without their arguments."""
    if kind == "class" and name.rpartition(".")[2] in NOT_CONSTRUCTED:
        return "", None
    return None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", hide_constructors)
    app.connect("source-read", name_anchors)
