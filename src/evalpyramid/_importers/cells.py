"""Verdicts and numbers, as people write them in a cell."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

_YES = {"pass", "passed", "true", "yes", "y", "t", "ok", "success", "succeeded", "correct"}
_NO = {"fail", "failed", "false", "no", "n", "f", "failure", "incorrect", "wrong"}
# Ticks and crosses, and what spreadsheets in other languages write for TRUE and FALSE.
_YES |= {"✓", "✔", "✅", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "истина"}
_NO |= {"✗", "✘", "❌", "falsch", "faux", "falso", "onwaar", "ложь"}
_ABSENT = {"", "-", "n/a", "na", "#n/a", "<na>", "nan", "null", "none"}

_PLAIN_NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,2})?", re.ASCII)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_IN_LAKHS = re.compile(r"[+-]?[1-9]\d?(,)(\d\d,)+\d{3}(\.\d+)?")
_SIGNS = "$€£¥₹₩₽₺₪₫₴₦₱฿¢"
_CODES = "usd eur gbp jpy cny rmb inr cad aud nzd chf brl mxn sek nok dkk pln czk krw sgd hkd zar"
_CURRENCY = re.compile(rf"[a-z]{{0,2}}[{_SIGNS}]|\$us|{_CODES.replace(' ', '|')}|kr|zł|kč|円|元")
# Where these are spent, 1.234 is over a thousand.
DECIMAL_COMMA_MONEY = {
    *("€", "eur", "r$", "brl", "kr", "sek", "nok", "dkk", "zł", "pln", "kč", "czk"),
    *("₺", "₽", "₫", "₴"),
}
_QUANTITY = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{_CURRENCY.pattern})? ?"
    r"(?P<digits>[+-]?[\d.,][\d.,' ]*+(e[+-]?\d+)?) ?(?P<after>[^\d\s.,:/()+-]{1,12})?"
)


class Exact(str):
    """A number that a workbook holds as one, so its point is a decimal point."""

    unit = ""  # the currency, or the unit of time, that the cell's format shows


def word(text: str) -> str:
    """For comparing with a fixed spelling."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".\ufe0f")


def is_absent(text: str) -> bool:
    return word(text) in _ABSENT


def parse_verdict(text: str) -> bool | None:
    """True for a spelling of pass or yes, False for one of fail or no, and None for the rest."""
    spelling = word(text)
    if spelling in _YES or re.fullmatch(r"1([.,]0+)?", spelling):
        return True
    if spelling in _NO or re.fullmatch(r"0([.,]0+)?", spelling):
        return False
    return None


def is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit))


def currency_in(text: str) -> str | None:
    """The one that a header or a cell's number format names."""
    text = re.sub(r"\[\$([^-\]]*)[^\]]*\]", r" \1 ", word(text))  # as in [$€-407]
    return next(filter(is_currency, re.findall(rf"[^\W\d_]*[{_SIGNS}]|[^\W\d_]+", text)), None)


def unit_shown(number_format: str) -> str | None:
    """As in `0 "ms"`. After a comma, the format scales the number, and the unit is of that."""
    time = re.fullmatch(r'[#0,.]*[#0][\\ "]*(m?s|m?secs?|mins?|h|hrs?)"?', number_format)
    return time[1] if time else currency_in(number_format)


def split_unit(text: str) -> tuple[str, str]:
    """The digits, and the currency or unit beside them. Accountants write -5 as (5)."""
    plain = " ".join(word(text).replace("\u2212", "-").replace("\u2019", "'").split())
    if bracketed := re.fullmatch(r"([^\d(]*)\(([^()+-]+)\)(\D*)", plain):
        plain = "-" + "".join(bracketed.groups())
    if (found := _QUANTITY.fullmatch(plain)) is None:
        return plain, ""
    before, after = found["before"] or "", found["after"] or ""
    unit = after if before == "$" and is_currency(after) else f"{before} {after}".strip()
    return found["sign"] + found["digits"].strip(), unit


def decimal_mark(column: Iterable[str]) -> str | None:
    """The mark that a column's unmistakable numbers use, if they agree."""
    marks = set()
    for digits, _ in map(split_unit, {text for text in column if not isinstance(text, Exact)}):
        found = re.fullmatch(r"[+-]?[\d.,' ]*([.,])\d+", digits)
        if found and digits.count(found[1]) > 1:
            marks |= {other_mark(found[1])} if _GROUPED.fullmatch(digits) else set()
        elif found and not _EITHER_WAY.fullmatch(digits):
            marks.add(found[1])
    return marks.pop() if len(marks) == 1 else None


def decimal_mark_of_counts(column: Iterable[str]) -> str | None:
    """No count is 1.2, so in a column that has 1.200 the point separates thousands."""
    found = (_EITHER_WAY.fullmatch(text) for text in column if not isinstance(text, Exact))
    marks = {other_mark(one[1]) for one in found if one and not one[0].endswith("000")}
    return marks.pop() if len(marks) == 1 else None


def other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def parse_number(text: str, mark: str | None, *, doubtful: str = ",") -> Decimal:
    """Raises `ValueError` with the cause. `1,234` needs a known `mark` if "," is `doubtful`."""
    digits = word(text).replace("\u2212", "-")
    scale = 100 if digits.endswith("%") else 1
    digits = digits.removesuffix("%").strip()
    if found := _EITHER_WAY.fullmatch(digits):
        if mark is None and found[1] in doubtful:
            whole, fraction = digits.split(found[1])
            raise ValueError(
                f"could mean {whole}{fraction} or {whole} and a fraction. "
                f"Write {whole}{fraction} or {digits}0"
            )
        digits = digits.replace(found[1], "." if mark in (None, found[1]) else "")
    elif found := _GROUPED.fullmatch(digits) or _IN_LAKHS.fullmatch(digits):
        digits = digits.replace(found[1], "")
    digits = digits.replace(",", ".")
    if not _PLAIN_NUMBER.fullmatch(digits):
        raise ValueError("is not a number. Write digits alone, such as 12 or 0.9")
    return Decimal(digits) / scale if scale > 1 else Decimal(digits)
