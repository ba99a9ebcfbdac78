"""A page's blocks as HTML, for notebooks. They get no style of their own but alignment, so any theme suits them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from estcli.report.layout import Block, Grid, Line
from estcli.report.text import printable

LEFT = 'style="text-align: left"'
STYLES = {"bold": "font-weight: bold", "dim": "opacity: 0.7"}


def html_of(blocks: Iterable[Block]) -> str:
    """The class keeps MathJax from reading a user's dollar signs as mathematics."""
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(map(_block, blocks)) + "\n</div>"


def _block(block: Block) -> str:
    if isinstance(block, Grid):
        header, *rows = zip(*block.filled_columns(), strict=True)
        body = "".join(_row(row, "td") for row in rows if any(row[block.keys :]))
        return f"<table><thead>{_row(header, 'th')}</thead><tbody>{body}</tbody></table>"
    text = block.label + block.text if isinstance(block, Line) else block.text
    style = STYLES.get(block.style, "")
    return f'<div style="white-space: pre-wrap; {style}">{escape(printable(text)) or " "}</div>'


def _row(cells: Sequence[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag} {LEFT}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
