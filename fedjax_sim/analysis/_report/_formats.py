"""A table as CSV, Markdown and LaTeX, in each of which a user's text stays text."""

import re
from pathlib import Path

from fedjax_sim._files import write_csv, write_text
from fedjax_sim.analysis._report._table import ReportTable, TableCell

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|$&~]")
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After the \\ that ends a row, these two would be read as its options.
        **{character: "{" + character + "}" for character in "[*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "-": "-{}",
        "–": "--",
        "−": "$-$",
        "±": r"$\pm$",
        "×": r"$\times$",
    }
)


def write_table(table: ReportTable, folder: Path) -> None:
    write_csv(folder / f"{table.name}.csv", table.data)
    write_text(folder / f"{table.name}.md", as_markdown(table))
    write_text(folder / f"{table.name}.tex", as_latex(table))


def as_markdown(table: ReportTable) -> str:
    def cell(entry: TableCell) -> str:
        text = f"**{_markdown(entry.text)}**" if entry.strong else _markdown(entry.text)
        return f"{text} ({_markdown(entry.note)})" if entry.note else text

    rows = [
        [_markdown(heading) for heading in table.header],
        [":--" if position < table.stubs else "--:" for position in range(len(table.header))],
        *([cell(entry) for entry in row] for row in table.body + table.footer),
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"**{_markdown(table.title)}.** {_markdown(table.caption)}", "", *lines, ""])


def as_latex(table: ReportTable) -> str:
    def cell(entry: TableCell, align: str) -> str:
        text = rf"\textbf{{{_latex(entry.text)}}}" if entry.strong else _latex(entry.text)
        if not entry.note:
            return text
        return rf"\begin{{tabular}}[t]{{@{{}}{align}@{{}}}}{text}\\ \footnotesize {_latex(entry.note)}\end{{tabular}}"

    aligns = "l" * table.stubs + "r" * (len(table.header) - table.stubs)

    def lines(rows: list[list[TableCell]]) -> list[str]:
        return [" & ".join(map(cell, row, aligns)) + r" \\" for row in rows]

    return "\n".join(
        [
            r"% Needs \usepackage{booktabs,graphicx}",
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{_latex(table.title)}. {_latex(table.caption)}}}",
            rf"\label{{tab:{table.name}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{aligns}}}",
            r"\toprule",
            *lines([list(map(TableCell, table.header))]),
            r"\midrule",
            *lines(table.body),
            *([r"\midrule", *lines(table.footer)] if table.footer else []),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def one_line(text: str) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def _markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text))


def _latex(text: str) -> str:
    return one_line(text).translate(_LATEX)
