"""What the functions return: lists of records, which pandas and notebooks take as they are."""

from __future__ import annotations

import os
from collections.abc import Iterable
from html import escape
from typing import Any

from lockstep._native import Dataset, Machine, Table, Workload
from lockstep.files import write_file

_MOST_ROWS_SHOWN = 60


class LockstepWarning(UserWarning):
    """What the program would print on standard error, such as a row that it left out."""


class Record(dict[str, Any]):
    """One row: `row["time_us"]`, or `row.time_us`. An empty cell is None."""

    def __getattr__(self, column: str) -> Any:
        if column in self:
            return self[column]
        raise AttributeError(f"no column {column!r}: there are {' '.join(self)}")

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self]


class Report:
    """An HTML page, as --report writes it. A notebook shows it."""

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page, atomically."""
        write_file(path, os.fsencode(self.html))

    def _repr_html_(self) -> str:
        # In a frame, the page's style and the notebook's leave each other alone.
        return (
            f'<iframe sandbox srcdoc="{_html_text(self.html)}" '
            'style="width: 100%; height: 720px; border: 0"></iframe>'
        )


class Result(list[Record]):
    """The rows that the program prints as CSV: `pandas.DataFrame(result)` takes them.

    A result that comes to one answer also has the answer's cells as attributes: `result.time_us`.

    Attributes:
        columns: The names of the rows' cells, in order.
        answer: The only row, a replay's `step` row, a search's best layout, the choice of
            `explain`, or a plan's summary. A sweep has None.
        remarks: The lines that the program prints beside the rows.
        warnings: Those that it prints on standard error.
        report: The page, if the call made one.
    """

    def __init__(self, parts: dict[str, Any]) -> None:
        self.columns: list[str] = parts["columns"]
        super().__init__(Record(zip(self.columns, cells)) for cells in parts["rows"])
        self.answer: Record | None = Record(zip(*parts["answer"])) if "answer" in parts else None
        self.remarks: list[str] = parts["remarks"]
        self.warnings: list[str] = parts["warnings"]
        self.report: Report | None = Report(parts["report"]) if parts["report"] else None

    def __getattr__(self, column: str) -> Any:
        answer = vars(self).get("answer")  # pickle asks before there is one
        if answer is not None:
            return getattr(answer, column)
        if column in vars(self).get("columns", ()):
            raise AttributeError(
                f"the result has {len(self)} rows and no one {column}: try result[0].{column}"
            )
        raise AttributeError(f"the result has no {column!r}")

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *(self.answer or ())]

    def __repr__(self) -> str:
        grid, notes = self._shown()
        widths = [max(map(len, column)) for column in zip(*grid)]
        lines = ["  ".join(map(str.rjust, cells, widths)) for cells in grid]
        return "\n".join([*lines, *(f"# {note}" for note in notes)])

    def _repr_html_(self) -> str:
        (names, *rows), notes = self._shown()
        return (
            f"<table><thead>{_html_row('th', names)}</thead><tbody>"
            + "".join(_html_row("td", cells) for cells in rows)
            + "</tbody></table><pre>"
            + "\n".join(map(_html_text, notes))
            + "</pre>"
            + (self.report._repr_html_() if self.report else "")
        )

    def _shown(self) -> tuple[list[list[str]], list[str]]:
        """The names and the first rows, without the columns that are empty; and lines to follow."""
        rows = self[:_MOST_ROWS_SHOWN]
        names = [name for name in self.columns if any(row[name] is not None for row in rows)]
        grid = [names, *([_cell_text(row[name]) for name in names] for row in rows)]
        more = [f"and {len(self) - len(rows)} more rows"] if len(self) > len(rows) else []
        return grid, [*more, *self.remarks]


class Plan(Result):
    """What one rank runs for a call, with a row for each move.

    The answer has the `rank`, `algo`, `variant`, `proto`, `channels`, `lanes` (thread blocks),
    `scratch_bytes` and `hash`.

    Attributes:
        ports: A record for each thing that a move reads or writes. It has the move's `lane`,
            `instruction` and `move`, then `side`, `kind` and `peer`, and a FIFO's `channel` and
            `proto`.
        peers: The other ranks that the ports name, in order.
        listing: The plan for people to read.
    """

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.ports: list[Record] = [Record(zip(*port)) for port in parts["ports"]]
        self.peers: list[int] = parts["peers"]
        self.listing: str = parts["listing"]


class Replay(Result):
    """A row for each line of calls, and for the step. `workload` is the last that was played."""

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.workload: Workload = parts["workload"]


class Step(Result):
    """A row for each layout or run.

    `workload` is the step of the last job, or of a search's best; a file of runs has none.
    `fitted` is the machine that the option `fit` gave.
    """

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.workload: Workload | None = parts.get("workload")
        self.fitted: Machine | None = parts.get("machine")


class Imported(Result):
    """A row for each timing. `dataset` has them for `calibrate`, `tune` and `measured=`."""

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.dataset: Dataset = parts["dataset"]


class Calibration(Result):
    """A row for each sweep, with the errors that remain. `machine` is the fitted one."""

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.machine: Machine = parts["machine"]


class Tuning(Result):
    """A row for each job, with its loss and gain. `table` has the thresholds."""

    def __init__(self, parts: dict[str, Any]) -> None:
        super().__init__(parts)
        self.table: Table = parts["table"]


def _cell_text(cell: object) -> str:
    return "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def _html_text(text: str) -> str:
    """A notebook is UTF-8, and users' names need not be."""
    return escape(os.fsencode(text).decode(errors="replace"))


def _html_row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_html_text(cell)}</{tag}>" for cell in cells) + "</tr>"
