"""Headings, lines and tables in each output language. Users' text always stays text."""

import html
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import pandas as pd

WIDE_COLUMNS = 7  # from here on a table seldom fits a page at the normal size


class Figure(str):
    """A number as a paper prints it: perhaps in parentheses, perhaps with stars."""


def format_cell(value: object) -> str:
    """Four significant digits, and a blank for what is missing."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value)
        if math.isnan(number):
            return ""
        if 1000 <= abs(number) < 1e9:
            return f"{number:,.0f}"
        return f"{number:#.4g}".rstrip(".") if number else "0"
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def format_column(column: pd.Series) -> list[str]:
    """Decimal points line up, unless two digits of the smallest value would need many places."""
    if column.dtype == np.float64:
        sizes = np.abs(column[np.isfinite(column) & (column != 0)])
        if len(sizes) and 1e-4 <= sizes.max() < 1000:
            usual = max(3 - math.floor(math.log10(sizes.max())), 2)
            decimals = max(usual, 1 - math.floor(math.log10(sizes.min())))
            if decimals <= usual + 2:
                return ["" if math.isnan(value) else f"{value:z.{decimals}f}" for value in column]
    return [format_cell(value) for value in column]


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _greek_name(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return name.title() if letter.isupper() else name.lower()


LATEX_SPELLINGS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, a bare bracket or star would be read as its option.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    # pdfLaTeX reads accented Latin letters, but no Greek ones.
    **{letter: rf"$\{_greek_name(letter)}$" for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"},
}


def escape_latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(LATEX_SPELLINGS))


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|#~$])", r"\\\1", html.escape(_one_line(text), quote=False))


@dataclass(frozen=True)
class Markup:
    escape: Callable[[str], str]
    heading_template: str
    lines_template: str
    notes_template: str
    line_break: str
    table_format: str
    replacements: tuple[tuple[str, str], ...] = ()
    wide_template: str = "%s"
    figure: Callable[[str], str] | None = None

    def heading(self, text: str) -> str:
        return self.heading_template % self.escape(text)

    def lines(self, texts: Sequence[str]) -> str:
        return self.lines_template % self.line_break.join(map(self.escape, texts))

    def notes(self, texts: Sequence[str]) -> str:
        return self.notes_template % self.line_break.join(map(self.escape, texts))

    def table(self, frame: pd.DataFrame) -> str:
        text = self.tabular(frame)
        is_wide = frame.index.nlevels + frame.shape[1] >= WIDE_COLUMNS
        return self.wide_template % text if is_wide else text

    def _cells(self, column: pd.Series) -> list[str]:
        return [
            (self.figure if self.figure and isinstance(value, Figure) else self.escape)(text)
            for value, text in zip(column, format_column(column), strict=True)
        ]

    def tabular(self, frame: pd.DataFrame) -> str:
        from tabulate import tabulate

        def label(value: object) -> str:
            parts = value if isinstance(value, tuple) else (value,)
            return self.escape(" ".join(str(part) for part in parts if part is not None))

        levels = frame.index.nlevels
        keys = frame.index if levels > 1 else [(key,) for key in frame.index]
        columns = [self._cells(column) for _, column in frame.items()]
        rows = [
            [*map(label, key), *(cells[row] for cells in columns)] for row, key in enumerate(keys)
        ]
        text = tabulate(
            rows,
            headers=[*map(label, frame.index.names), *map(label, frame.columns)],
            tablefmt=self.table_format,
            disable_numparse=True,
            colalign=["left"] * levels + ["right"] * frame.shape[1] if rows else None,
        )
        for old, new in self.replacements:
            text = text.replace(old, new)
        return text


# Stars and closing parentheses hang outside their column, so that the digits line up.
def _html_figure(text: str) -> str:
    kind = "stars" if text.endswith("*") else "hang"
    return re.sub(r"[*)]+$", rf'<span class="{kind}">\g<0></span>', html.escape(text))


def _latex_figure(text: str) -> str:
    digits = text.rstrip("*)")
    tail = text[len(digits) :]
    number = digits.replace(",", "{,}").replace("%", r"\%")
    number = re.sub(r"e\+?(-?)0*(\d+)", r"{\\times}10^{\1\2}", number)
    hanging = rf"\rlap{{${tail if tail == ')' else f'^{{{tail}}}'}$}}" if tail else ""
    return f"${number}${hanging}" if number else ""


TEXT = Markup(_one_line, "%s", "%s", "%s", "\n", "simple")
MARKDOWN = Markup(escape_markdown, "### %s", "%s", "%s", "  \n", "pipe")
HTML = Markup(
    html.escape,
    "<h3>%s</h3>",
    "<p>%s</p>",
    '<p class="notes">%s</p>',
    "<br>\n",
    "unsafehtml",
    figure=_html_figure,
)
# tabulate's own escaping skips brackets, so its raw format is used, and given booktabs rules.
LATEX = Markup(
    escape_latex,
    r"\noindent\textbf{%s}",
    r"\noindent %s",
    r"{\footnotesize\noindent %s\par}",
    "\\\\\n",
    "latex_raw",
    (
        ("}\n\\hline", "}\n\\toprule"),
        ("\\hline\n\\end", "\\bottomrule\n\\end"),
        ("\n\\hline", "\n\\midrule"),
    ),
    "{\\footnotesize\\setlength{\\tabcolsep}{2.5pt}\\noindent\n%s\\par}",
    _latex_figure,
)
