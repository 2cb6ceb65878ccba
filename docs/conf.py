"""Sphinx's settings. The pages are Markdown, and the reference comes from the docstrings."""

import inspect
import re

import factorkit

project, release = "factorkit", factorkit.__version__
extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "factorkit", False
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # fits 100 characters
templates_path = exclude_patterns = ["_templates"]
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3

default_role = "literal"
autodoc_typehints, autodoc_member_order = "none", "bysource"
smartquotes_action = "D"  # dashes only: options in quotes must survive being copied
# Plain lists, which keep "y, x" together and do not link a field to another class's namesake.
napoleon_use_param, napoleon_custom_sections = False, [("Attributes", "params_style")]
# Methods that only serve estimators are not promised to users, and scikit-learn's are its own.
autosummary_context = {
    "only": {
        "Panel": "columns, leading, stray_periods, series, to_pandas, wide, with_columns, lag, "
        "rank, winsorize, standardize, resample, summary, tidy, plot"
    },
    "hidden": "bar_returns, reworded, strongest, tally, "
    "get_metadata_routing, set_fit_request, set_score_request",
}
# Some names differ only in case, which not every file system tells apart.
autosummary_filename_map = {
    f"factorkit.{name}": f"factorkit.{name}-class"
    for name in factorkit.__all__
    if name[0].isupper()
}


SHARED_OPTIONS = {"lag", "allow_lookahead", "cov", "seed", "threads", "progress"}


def add_links(app, what, name, target, options, lines):
    """Lead from a call to the pages of its result, of shared options and of the manual."""
    for number, line in enumerate(lines):
        line = line.replace(r"\*\*errors", "cov, hac_lags, …")  # the signature spells them out
        lines[number] = re.sub(r"docs/([\w-]+)\.md", r":doc:`/\1`", line)
    if what != "function":
        return
    signature, links = inspect.signature(target), []
    result = getattr(signature.return_annotation, "__name__", signature.return_annotation)
    if result in factorkit.__all__:
        links.append(f"Returns :class:`~factorkit.{result}`.")
    if SHARED_OPTIONS & signature.parameters.keys():
        links.append("The :doc:`API's first page </api>` explains the options that calls share.")
    end = [*lines, ""].index("")  # of the first paragraph
    lines[end:end] = ["", *links]


def setup(app):
    app.connect("autodoc-process-docstring", add_links)
