from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medrot import InputError
from medrot.io.dates import read_dates

SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%b %d, %Y", "%d-%b-%y",
             "%d%b%Y", "%A, %B %d, %Y", "%Y-%m-%d 00:00:00", "%Y-%m-%dT14:30:00+01:00", "%d/%m/%Y", "%m/%d/%Y",
             "%d-%m-%Y", "%m/%d/%y 1:05 PM"]  # fmt: skip


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(st.dates(date(1990, 1, 1), date(2040, 1, 1)))
def test_ordinary_spellings(spelling, day):
    days = {"a": day, "b": date(2021, 3, 25)}
    assert {
        c: found.date() for c, found in read_dates({c: d.strftime(spelling) for c, d in days.items()}).items()
    } == days


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["03/04/2021", "05/06/2021"], "ambiguous: it can be 2021-03-04 or 2021-04-03"),
        (["03/04/2021", "2021-06-25"], "ambiguous"),
        (["21/04/22"], "ambiguous"),
        (["25/04/2021", "04/25/2021"], "month first, but earlier ones the day first"),
        (["44300"], "count of days"),
        (["March 2021"], "not a whole date"),
        (["2021-02-30"], "not a whole date"),
        (["2021-25-03"], "not a whole date"),
    ],
)
def test_doubtful_dates_are_refused_with_the_cause(texts, cause):
    with pytest.raises(InputError, match=cause):
        read_dates(dict(enumerate(texts)))
