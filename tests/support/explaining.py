"""Reads an explanation as a user does: from its printed tables and from its page."""

import inspect
import re
from html.parser import HTMLParser

from torch_braid._explain.tables import tables


def _cells(lines):
    """Yields each row's cells. One that stands below its row is indented further than any row."""
    while lines:
        cells = re.split(" {2,}", lines.pop(0).strip())
        if "(below)" in cells:
            indent, parts = re.match(" *", lines[0])[0], []
            while lines and lines[0].startswith(indent):
                parts.append(lines.pop(0).strip())
            cells[cells.index("(below)")] = " ".join(parts)
        yield cells


def table(report, title):
    """Returns the printed rows of a table, as dicts by column. A table that is not printed has none."""
    for block in str(report).split("\n\n"):
        heading, *lines = block.splitlines()
        if heading == title:
            names, *rows = _cells(lines)
            return [dict(zip(names, row, strict=True)) for row in rows if not row[0].startswith("and ")]
    return []


def column(report, title, name):
    return [row[name] for row in table(report, title)]


def findings_in(report):
    """Returns the printed findings, each on one line."""
    return [" ".join(block.split()) for block in str(report).split("\n\n") if re.match(r"\d\. ", block)]


def seconds(text):
    number, unit = text.split()
    return float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]


def line_above():
    """The caller's previous line, as a table shows it."""
    frame = inspect.currentframe().f_back
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno - 1}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.drawn_text = [], [], "", []
        self._is_in_drawn_text = False
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        self._is_in_drawn_text = tag == "text"

    def handle_endtag(self, tag):
        self._is_in_drawn_text = False

    def handle_data(self, data):
        self.text += data
        if self._is_in_drawn_text:
            self.drawn_text.append(data)

    def values_of(self, *names):
        return [value for name, value in self.attributes if name in names]


def page_of(report, folder):
    report.save(folder / "page.html")
    return Page(folder / "page.html")


def fates_of_wide_values(report):
    """By op, what became of the first of its values in the table of wide ones, which may be too long to print."""
    rows = next(table.rows for table in tables(report._findings()) if table.title == "Wide values")
    return {maker: fate for *_, maker, fate in (row.cells for row in reversed(rows))}
