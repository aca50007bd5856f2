"""Stand-ins for secrets and personal details.

A detail gets the same stand-in everywhere, so an address that the user gave still matches the
argument that the agent passed on.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable

from evalpyramid._records.cases import column_key
from evalpyramid._records.loose import unpacked
from evalpyramid._records.secrets import REDACTED, Redactor
from evalpyramid._records.values import Json

_STAND_INS: dict[str, Callable[[int], str]] = {
    "secret": lambda n: REDACTED,
    "email address": lambda n: f"person{n}@example.com",
    "phone number": lambda n: f"202-555-{99 + n:04}",
    "card number": lambda n: f"4000 0000 0000 {n:04}",
    "account number": lambda n: f"XX00ACCOUNT{n:08}",
    "identity number": lambda n: f"000-00-{n:04}",
    "IP address": lambda n: f"192.0.{2 + n // 256}.{n % 256}",
    "name": lambda n: f"Name{n}",
    "street address": lambda n: f"{n} Example Street",
    "postal code": lambda n: f"{n:05}",
    "date of birth": lambda n: f"{1970 + n // 28}-01-{1 + n % 28:02}",
    "given text": lambda n: f"Private{n}",
}
_OWNER = "(customer|user|passenger|patient|contact|client|billing|shipping|home|holder|cardholder)"
_KEYS = {
    "secret": r".*(password|passwd|passphrase|secret|apikey|privatekey|cookie)"
    r"|(access|auth|refresh|session|api|bearer|id)?token|authorization|pin|cvv|cvc|otp",
    "email address": r".*email(address)?",
    "phone number": r".*(phone|mobile)(number|no)?",
    "card number": r".*(cardnumber|creditcard)",
    "account number": r"iban|(bank)?accountnumber|routingnumber",
    "identity number": r"ssn|socialsecurity.*|passport(number|no)?|nationalid|taxid",
    "name": rf"{_OWNER}?(first|last|middle|full|given|family|sur)name|(?!user){_OWNER}name",
    "street address": rf"{_OWNER}?(street(address)?|address(line)?\d?)",
    "postal code": r"zip(code)?|post(al)?code",
    "date of birth": r"dob|dateofbirth|birth(date|day)",
}
_CAPITALISED = r"[A-ZÀ-Þ][^\W\d_]+(?:[ -][A-ZÀ-Þ][^\W\d_]+){0,2}"
_SHAPES = {
    "secret": r"(?i)\b(?:password|passcode|api[ _]key|pin|cvv)(?: is:?| ?[:=]) ?[\"']?"
    r"(?=[^\s\"']*[\d!@#$%&*])([^\s\"',;]{2,200}[^\s\"',;.])",
    "email address": r"(?<![\w.+-])([\w.+-]{1,64}@[\w-]{1,63}"
    r"(?:\.[\w-]{1,63}){0,5}\.[A-Za-z]{2,24})",
    "card number": r"(?<![\w.-])([2-6]\d{3}(?:[ -]?\d){9,15})(?![\w-])",
    "account number": r"\b([A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?[A-Z\d]{1,3})?)\b",
    "identity number": r"(?<![\w-])(\d{3}-\d\d-\d{4})(?![\w-])",
    "phone number": r"(?<![\w+-])(\+\d{1,3}(?:[ .-]?\(?\d\)?){7,12}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4})(?![\w-])",
    "IP address": r"(?<![\w.])(?!127\.|0\.)((?:\d{1,3}\.){3}\d{1,3})(?!\w|\.\d)",
    "name": rf"(?:[Mm]y name is|\b(?:Mr|Mrs|Ms|Dr)\.?) ({_CAPITALISED})",
    "street address": rf"\b(\d{{1,5}} {_CAPITALISED} "
    r"(?:Street|St|Avenue|Ave|Road|Rd|Drive|Lane|Boulevard))\b",
}
# An "email" may be a whole letter, and an "iphone" a product.
_NEEDS = {"email address": r"^\S+@\S+$", "phone number": r"(\d\D{0,2}){7}"}
_SHORTEST_IN_TEXT = {"name": 2, "given text": 1}  # for the rest, 4: a "12" is not only a PIN


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


class Scrubber:
    """Learns the details in `material`, and then replaces them in any part of it."""

    def __init__(
        self, material: Json, redactor: Redactor, *, personal: bool, given: Iterable[str] = ()
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._redactor = redactor
        self._personal = personal
        self._stand_ins: dict[str, str] = {}
        self._patterns: dict[str, str] = {}
        for text in given:
            self._remember(text, "given text")
        self._learn(material, None)
        longest_first = sorted(self._patterns, key=len, reverse=True)
        self._pattern = re.compile(
            "|".join(map(self._patterns.__getitem__, longest_first)) or "(?!)"
        )

    def _kind(self, key: str, record: Json) -> str | None:
        name = column_key(key)
        kind = next((kind for kind, keys in _KEYS.items() if re.fullmatch(keys, name)), None)
        if name == "name" and any(self._kind(other, {}) for other in record.keys() - {key}):
            kind = "name" if re.fullmatch(_CAPITALISED, str(record[key])) else None
        return kind if self._personal or kind == "secret" else None

    def _learn(self, value: Json, kind: str | None) -> None:
        value = unpacked(value)
        if isinstance(value, dict):
            for key, item in value.items():
                self._learn(key, None)
                self._learn(item, self._kind(key, value))
        elif isinstance(value, list):
            for item in value:
                self._learn(item, kind)
        elif kind and type(value) in (str, int) and re.search(_NEEDS.get(kind, ""), str(value)):
            self._remember(str(value), kind)
        elif isinstance(value, str):
            self._learn_shapes(value)

    def _learn_shapes(self, text: str) -> None:
        for kind, shape in _SHAPES.items():
            for found in re.findall(shape, text) if self._personal or kind == "secret" else []:
                if kind != "card number" or _passes_luhn(found):
                    self._remember(found, kind)

    def _remember(self, detail: str, kind: str) -> None:
        for part in detail.split() if kind == "name" else [detail]:
            if not part.strip() or part in self._stand_ins or REDACTED in part:
                continue
            self.counts[kind] += 1
            self._stand_ins[part] = _STAND_INS[kind](self.counts[kind])
            if kind == "given text":
                self._patterns[part] = re.escape(part)
            elif len(part) >= _SHORTEST_IN_TEXT.get(kind, 4):
                self._patterns[part] = rf"(?<!\w){re.escape(part)}(?!\w)"

    def scrub(self, value: Json, kind: str | None = None) -> Json:
        if isinstance(value, dict):
            return {self.scrub(k): self.scrub(v, self._kind(k, value)) for k, v in value.items()}
        if isinstance(value, list):
            return [self.scrub(item, kind) for item in value]
        if (inner := unpacked(value)) is not value:  # JSON inside text, where details are escaped
            clean = self.scrub(inner, kind)
            return value if clean == inner else json.dumps(clean, ensure_ascii=False)
        if kind and type(value) in (str, int) and str(value) in self._stand_ins:
            return self._stand_ins[str(value)]
        if not isinstance(value, str):
            return value
        return self._pattern.sub(
            lambda found: self._stand_ins[found[0]], self._redactor.text(value)
        )
