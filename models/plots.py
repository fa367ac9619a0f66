"""Plots and reports as plain data. The dashboard and the report writer draw them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    x: NDArray[Any]
    """Numbers, or strings for bars."""
    y: NDArray[Any]
    style: Literal["line", "points", "bars", "band", "histogram"] = "line"
    """A band fills from `y` up to `upper`. A histogram is bars that overlap."""
    role: Literal["data", "reference", "alert", "rebuilt", "category"] = "data"
    """Decides the colour. Each `category` series gets one of its own."""
    upper: NDArray[Any] | None = None


@dataclass(frozen=True)
class Mark:
    """A labelled straight line: a limit on `y`, or a frequency on `x`."""

    axis: Literal["x", "y"]
    value: float
    label: str


@dataclass(frozen=True, eq=False)
class Plot:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    marks: Sequence[Mark] = ()
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int | float | None]]
    shaded: bool = False
    """Shade cells by their value, as for a confusion matrix."""


@dataclass(frozen=True)
class Report:
    title: str
    summary: Mapping[str, Any]
    """The figures as JSON values, which `--json` prints."""
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    notes: Sequence[str] = field(default_factory=tuple)
    """The method, and caveats such as that a defect is synthetic."""
    passed: bool | None = None
    """For a test of a finished model against references: whether it got them all right."""
