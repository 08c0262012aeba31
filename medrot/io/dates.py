"""A column of dates, as people and spreadsheets spell them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time

from medrot.errors import InputError

_MONTHS = ("january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
           "november", "december")  # fmt: skip
_CLOCK = re.compile(
    r"[t\s,]+(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?\s*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt|[+-]\d\d:?\d\d)?$"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def _readings(text: str) -> dict[str, datetime]:
    """What the text means in each order of day, month and year in which it means anything."""
    text, clock = _WEEKDAY.sub("", text.strip().lstrip("'").lower()), (0, 0, 0)
    if found := _CLOCK.search(text):
        hour = int(found[1]) % 12 + 12 * (found[4] == "p") if found[4] else int(found[1])
        text, clock = text[: found.start()], (hour, int(found[2]), int(found[3] or 0))
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:[.,]0+)?$", r"\1-\2-\3", text)
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", " ", text))
    names = {
        part: n for part in parts for n, month in enumerate(_MONTHS, 1) if len(part) > 2 and month.startswith(part)
    }
    readings = {}
    for order in _ORDERS if len(parts) == 3 else ():
        day, month, year = (parts[order.index(letter)] for letter in "dmy")
        if len(year) in (2, 4) and max(len(day), len(str(names.get(month, month)))) <= 2:
            with suppress(ValueError):
                whole = datetime.strptime(year, "%y" if len(year) == 2 else "%Y").year
                readings[order] = datetime.combine(
                    datetime(whole, names.get(month) or int(month), int(day)), time(*clock)
                )
    if names and "dmy" in readings:  # as 05-Mar-21
        readings.pop("ymd", None)
    spelt_out = names or len(parts[0] if parts else "") == 4
    return {order: next(iter(readings.values())) for order in _ORDERS} if spelt_out and readings else readings


def read_dates(texts: Mapping[str, str]) -> dict[str, datetime]:
    """Each case's date. The column as a whole must show whether day or month comes first; with dots, the day does.

    Example:
        >>> [str(day.date()) for day in read_dates({"a": "03/04/2021", "b": "25/04/2021", "c": "1 May 2021"}).values()]
        ['2021-04-03', '2021-04-25', '2021-05-01']
    """
    readings, orders, remedy = {}, list(_ORDERS), "write dates as 2021-03-25"
    for case, text in texts.items():
        if not (own := _readings(text)):
            hint = "is a number, perhaps a spreadsheet's count of days" if text.isdecimal() else "is not a whole date"
            raise InputError(f"case {case}: the date {text!r} {hint}; {remedy}")
        if not (left := [order for order in orders if order in own]):
            raise InputError(
                f"case {case}: the date {text!r} has the {_ORDERS[next(iter(own))]}, but earlier ones the "
                f"{_ORDERS[orders[0]]}; {remedy}"
            )
        readings[case], orders = own, left
    for case, own in readings.items():
        if len(meanings := sorted({own[order] for order in orders})) > 1 and not (
            "dmy" in orders and re.match(r"\d+\.", texts[case])
        ):
            raise InputError(
                f"case {case}: the date {texts[case]!r} is ambiguous: it can be "
                f"{' or '.join(str(day.date()) for day in meanings)}, and no other date shows which; {remedy}"
            )
    return {case: own[orders[0]] for case, own in readings.items()}
