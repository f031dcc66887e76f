"""Parsers for submission times. They return None for a time that is not certain."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

# English, German, French and Spanish.
_MONTH_NAMES = (
    "january januar jänner janvier enero",
    "february februar février febrero",
    "march märz mrz mars marzo",
    "april avril abril",
    "may mai mayo",
    "june juni juin junio",
    "july juli juillet julio",
    "august août agosto",
    "september septembre septiembre setiembre",
    "october oktober octobre octubre",
    "november novembre noviembre",
    "december dezember décembre diciembre",
)
_LOCALIZED_TIME = re.compile(
    r"(?:(?P<day>\d\d?)(?:\.|er)? (?:de )?(?P<month>[^\W\d]{3,})\.?"
    r"|(?P<month_first>[^\W\d]{3,})\.? (?P<day_second>\d\d?)),? (?:del? )?(?P<year>\d{4})"
    r",? (?:um |at |à |a las? )?(?P<hour>\d\d?)[:_]?(?P<minute>\d\d)"
    r"(?: ?(?P<meridiem>[ap])\.? ?m\.?| uhr)?$"
)


def parse_localized_time(text: str) -> datetime | None:
    """Parse the end of `text`, such as "5. Oktober 2026, 21:14" or "Oct 5, 2026 914 PM"."""
    match = _LOCALIZED_TIME.search(" ".join(text.lower().split()))
    if not match:
        return None
    prefix = match["month"] or match["month_first"]
    months = [
        number for number, names in enumerate(_MONTH_NAMES, start=1) if f" {prefix}" in f" {names}"
    ]
    hour = int(match["hour"])
    if match["meridiem"]:
        hour = hour % 12 + (12 if match["meridiem"] == "p" else 0)
    try:
        (month,) = months
        return datetime(
            int(match["year"]),
            month,
            int(match["day"] or match["day_second"]),
            hour,
            int(match["minute"]),
        )
    except ValueError:
        return None


def parse_iso_time(text: str) -> datetime | None:
    """Parse `text` such as "2026-10-05 21:14:09.12", with an optional offset or zone name."""
    match = re.fullmatch(
        r"(\d{4}-\d\d-\d\d[ T][\d:.]+) ?(?:(Z|[+-][\d:]+)|([\w/+-]+))?", text.strip()
    )
    if not match:
        return None
    try:
        time = datetime.fromisoformat(match[1] + (match[2] or ""))
        return time.replace(tzinfo=ZoneInfo(match[3])) if match[3] else time
    except (ValueError, KeyError, OSError):
        return None
