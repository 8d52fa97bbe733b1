"""What is particular to the tables of EM-DAT, the International Disaster Database."""

import re
from dataclasses import replace

import pandas as pd

from gffzarr.curate.causes import NOT_GIVEN, UNKNOWN, group_cause
from gffzarr.geo import Table

_PARTS = ("year", "month", "day")
_DATES = {"began": "start", "ended": "end"}
HEADINGS: dict[str, tuple[str, ...]] = {
    **{f"{side} {part}": (side + part,) for side in _DATES.values() for part in _PARTS},
    "number": ("disno", "disasterno"),
    "type": ("disastertype", "type"),
    "subtype": ("disastersubtype", "subtype"),
    "origin": ("origin",),
    "magnitude": ("magnitude", "magnitudevalue", "dismagvalue"),
    "scale": ("magnitudescale", "dismagscale"),
}
# Older tables write an unknown day or month as 00, or leave it out: 00/07/2017 or /07/2017.
_PART_OF_A_DATE = r"(0*/\d{0,2}|\d{1,2}/0*)/\d{4}"


def with_usual_columns(table: Table) -> Table:
    """A table with `began` and `ended` from their parts, and `area` from a flood's magnitude.

    A date that lacks its day is blank. Columns that the table has already are kept.
    """
    cells = table.cells.copy()
    for column, side in _DATES.items():
        names = [f"{side} {part}" for part in _PARTS]
        if column in table:
            cells[column] = cells[column].mask(cells[column].str.fullmatch(_PART_OF_A_DATE), "")
        elif all(name in table for name in names):
            limits = zip(names, (2200, 12, 31), strict=True)
            parts = pd.concat([table.numbers(name, high=high) for name, high in limits], axis=1)
            whole = parts[(parts > 0).all(axis=1)]
            days = {line: f"{y:04g}-{m:02g}-{d:02g}" for line, y, m, d in whole.itertuples()}
            cells[column] = pd.Series(days, dtype=object).reindex(cells.index, fill_value="")
    if "magnitude" in table and "scale" in table and "area" not in table:
        cells["area"] = cells["magnitude"].where(cells["scale"].str.lower() == "km2", "")
    return replace(table, cells=cells)


def lists_disasters(table: Table) -> bool:
    """True if the table gives each record's type of disaster, as EM-DAT's do."""
    named = any("disaster" in heading.lower() for heading in table.headings)
    return "type" in table and (named or "number" in table)


def causes(table: Table) -> tuple[pd.Series, pd.Series]:
    """Each record's group of cause, and the words that it comes from."""
    words = pd.DataFrame({name: table.filled(name) for name in ("type", "subtype", "origin")})
    rows = words.reindex(table.cells.index).fillna("").to_numpy().tolist()
    return (
        pd.Series([_group(*row) for row in rows], table.cells.index),
        pd.Series([", ".join(filter(None, row)) for row in rows], table.cells.index),
    )


def _group(kind: str, subtype: str, origin: str) -> str:
    """A disaster that is no flood has no cause of flooding, even if rain brought it about."""
    named = f"{kind} {subtype}".lower()
    if not re.search("flood|cyclone|surge|tsunami", named):
        return UNKNOWN
    group = group_cause(f"{named} {origin}")
    if group != UNKNOWN:
        return group
    return "surge" if "coastal" in named else UNKNOWN if origin else NOT_GIVEN
