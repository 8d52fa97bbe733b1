"""Numbers and dates as they are typed. A `ValueError` finishes the sentence "..., which ..."."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from dateutil import parser

Order = Literal["dmy", "mdy"]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DAY_AND_MONTH = re.compile(r"\D*(\d{1,2})([/. -]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\b(?!:)")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


def _bare(text: str) -> str:
    return re.sub(r"[\s'’°]", "", text).replace("−", "-")


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark that a table's numbers show it to use, if they show just one."""
    marks = set()
    for text in map(_bare, texts):
        if re.fullmatch(r"[+-]?\d[\d.,]*[.,]\d+", text) and not _THOUSANDS.fullmatch(text):
            last = re.findall("[.,]", text)[-1]
            if text.count(last) == 1:
                marks.add(last)
            elif re.search(r"[.,]\d{3}[.,]\d{3}$", text):
                marks.add("," if last == "." else ".")
    return marks.pop() if len(marks) == 1 else None


def signed(text: str, compass: str) -> str:
    """Degrees such as "34.5 S" with a sign for their letter, if that is one of `compass`."""
    match = compass and re.fullmatch(rf"(\d[\d.,° ]*)([{compass}])", text, re.IGNORECASE)
    if not match:
        return text
    return match[1] if match[2].upper() == compass[0] else f"-{match[1]}"


def number(text: str, mark: str | None, grouped: bool) -> float:
    """The number in a cell's text, whose decimal mark is `mark`.

    `grouped` says whether the value can be large enough for a thousands separator.
    """
    text = _bare(text)
    if grouped and _THOUSANDS.fullmatch(text):
        if mark is None:
            raise ValueError("may be thousands or decimals: write it without the separator")
        text = text.replace("," if mark == "." else ".", "")
    elif grouped and (match := re.fullmatch(r"[1-9]\d{0,2}([.,])(\d{2,3}\1)*\d{3}(\D\d+)?", text)):
        text = text.replace(match[1], "")
    if not _NUMBER.fullmatch(text := text.replace(",", ".")):
        raise ValueError("is not a number")
    return float(text)


def date_order(texts: Iterable[str]) -> Order | None:
    """The order that a table's dates show it to use, if they show just one."""
    orders: set[Order] = set()
    for match in filter(None, map(_DAY_AND_MONTH.match, texts)):
        if int(match[3]) > 12:
            orders.add("mdy")
        elif int(match[1]) > 12 or match[2] == ".":
            orders.add("dmy")
    return orders.pop() if len(orders) == 1 else None


def moment(text: str, order: Order | None) -> datetime:
    """Naive UTC, from ISO, YYYYMMDD[HH], a spreadsheet's day count or a date in words."""
    match = _DAY_AND_MONTH.match(text)
    if match and order is None and int(match[1]) != int(match[3]):
        raise ValueError(
            "may have the day or the month first: write YYYY-MM-DD, or set date_order to dmy or mdy"
        )
    if match and match[2] == "-" and len(match[4]) == 2:
        raise ValueError("may have the year first or last: write YYYY-MM-DD")
    try:
        value = _parse(text, match, order)
    except (ValueError, OverflowError):
        raise ValueError("is not a whole date: write YYYY-MM-DD") from None
    if not 1800 <= value.year <= 2200:
        raise ValueError("is not a date from 1800 to 2200: write YYYY-MM-DD")
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _parse(text: str, match: re.Match[str] | None, order: Order | None) -> datetime:
    if match:
        day, month = (match[1], match[3]) if order == "dmy" else (match[3], match[1])
        year = datetime.strptime(match[4], "%Y" if len(match[4]) == 4 else "%y").year
        text = f"{year}-{month}-{day}{text[match.end() :]}"
    elif _NUMBER.fullmatch(text) or re.fullmatch(r"\d{1,3}([ ,.]\d{3})+", text):
        return _from_number(
            float(text if _NUMBER.fullmatch(text) else re.sub(r"\D", "", text)), text
        )
    if re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?", text):
        return datetime.fromisoformat(text)
    # A part that the text lacks would come from the default.
    first, second = (parser.parse(text, default=datetime(n + 2000, n, n)) for n in (1, 3))
    if first != second:
        raise ValueError
    return first


def _from_number(value: float, text: str) -> datetime:
    if 20_000 < value < 80_000:
        return _SPREADSHEET_EPOCH + timedelta(days=value)
    digits = str(int(value))
    # A spreadsheet's 2.01708E+09 has lost its last digits.
    if len(digits) not in (8, 10) or not re.sub(r"\D", "", text).startswith(digits):
        raise ValueError
    return datetime.strptime(digits, "%Y%m%d%H"[: len(digits) - 2])
