"""Event times, which are held as UTC Modified Julian Dates."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from fitkit.errors import FitkitError

SECONDS_A_DAY = 86400.0
MJD_ZERO = datetime(1858, 11, 17, tzinfo=UTC)
GPS_ZERO_JD = 2444244.5
TAI_MINUS_GPS_S = 19
MIN_GPS_S = 1e8
MAX_OFFSET_S = 10.0  # between the times that two inputs give for one event

TimeLike = str | float | datetime


def to_mjd(time: TimeLike, what: str) -> float:
    """The MJD of an ISO date and time (UTC unless it says otherwise), an MJD or a GPS time."""
    with suppress(TypeError, ValueError):
        number = float(time)  # type: ignore[arg-type]
        if 5e4 < number < 1e5:  # from 1995 on, so that a spreadsheet's date is no MJD
            return number
        if MIN_GPS_S < number < 4e9:
            return _from_gps(number)
    # A date alone would turn the sky by up to half a day.
    if isinstance(time, datetime) or ":" in str(time):
        with suppress(ValueError):
            moment = datetime.fromisoformat(str(time).strip().removesuffix("UTC").strip())
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - MJD_ZERO) / timedelta(days=1)
    raise FitkitError(
        f"{what} is {time!r}. Give UTC as 2015-09-14T09:50:45, an MJD or GPS seconds."
    )


def rounding_s(time: TimeLike) -> float:
    """The step in seconds to which a valid time seems to be rounded, or 0 if it shows none.

    A spreadsheet turns GPS 1260567236.5 into 1.26E+09, and later into 1260000000, so zeros at the
    end of a GPS time are no digits. Only as text does an MJD show how many digits it has.
    """
    with suppress(ArithmeticError):
        number = Decimal(str(time))
        if number > MIN_GPS_S:
            return 10.0 ** int(number.normalize().as_tuple().exponent)
        if isinstance(time, str):
            return SECONDS_A_DAY * 10.0 ** int(number.as_tuple().exponent)
    return 0.0


def to_utc(mjd: float) -> str:
    """An MJD as ISO UTC, to the millisecond."""
    moment = MJD_ZERO + timedelta(milliseconds=round(mjd * SECONDS_A_DAY * 1000))
    return moment.replace(tzinfo=None).isoformat(timespec="milliseconds")


def _from_gps(seconds: float) -> float:
    import erfa

    days = (seconds + TAI_MINUS_GPS_S) / SECONDS_A_DAY
    # The bare ufunc does not warn of years past its leap seconds, which cannot matter here.
    whole, part, _ = erfa.ufunc.taiutc(GPS_ZERO_JD, days)
    return float(whole - erfa.DJM0 + part)
