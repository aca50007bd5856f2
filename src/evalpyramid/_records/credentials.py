"""Telling a key from a harmless value: by the name that it has, or by its shape.

Hiding a harmless value fails the checks that read it, and an alarm fails the trial, so each has
its own threshold.
"""

import base64
import contextlib
import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias
from urllib.parse import parse_qsl, unquote

Treatment: TypeAlias = Literal["keep", "hide", "alarm"]  # what raises an alarm is hidden too

_SHORTEST = 8

# These read a name as its words in capitals, joined by "_".
_STAGE = re.compile(
    r"(_?\d++|_(PROD|PRODUCTION|DEV|TEST|STAGING|LIVE|OLD|NEW|BACKUP|VALUE|BASE|V|B))+$"
)
_NAMES_A_SECRET = re.compile(
    r"(PASSW(OR)?D|PASSPHRASE|SECRET|TOKEN|(^|_)PASS|_PWD|(^|_)AUTHORIZATION"
    r"|(API|ACCESS|SECRET|PRIVATE|AUTH|SIGNING|ENCRYPTION|MASTER|SUBSCRIPTION)_?KEYS?)$"
)
_NAMES_A_KEY = re.compile(r"(^|_)KEY$")
_MENTIONS_A_SECRET = re.compile(
    r"(^|_)((API)?KEYS?|TOKENS?|SECRETS?|PASSW(OR)?DS?|PW|AUTH|CREDENTIALS?|CREDS|COOKIES?|PAT|JWT"
    r"|BEARER|SIG|SIGNATURE)($|_)"
)
_NAMES_SOMETHING_ELSE = re.compile(
    r"(^|_)(PARTITION|SORT|RANGE|ROW|FOREIGN|CACHE|ROUTING|IDEMPOTENCY|OBJECT|S3|PROJECT|ISSUE"
    r"|SPACE|FLAG|SITE|PUBLIC|PUBLISHABLE|GPG)_KEYS?$"
    r"|(^|_)(STOP|START|END|EOS|BOS|PAD|UNK|SEP|MASK|PAGE)_TOKENS?$|(^|_)(FIRST|SECOND|MUST)_PASS$"
    r"|(?<!ACCESS_KEY)(?<!SECRET)_(ID|NAME|MODEL|PREFIX|SUFFIX|URL|URI|ENDPOINT|HOST|DOMAIN|PATH"
    r"|FILE|DIR|SOCK|TYPE|CLASS|FIELD|COLUMN|REGION|VERSION|ALGORITHM|ARN|ISSUER|AUDIENCE|USER)$"
    r"|_SECRET_(NAME|PATH|FILE|ARN|VERSION)$"
)

_WORD = r"(?:[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,13})*|[A-Z]{1,14})\d{0,4}|\d{1,8}[A-Za-z]?"
_WORDS = re.compile(rf"[-_.:/ ]*(?:(?:{_WORD})(?:[-_.:/ ]+|$))+")
_PLAIN = re.compile(r"[a-z_-]{0,11}|[\d.]{0,15}|not?[-_ ].*", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"<.*>|\$?\{.*\}|\[.*\]|\$[A-Z_]+|%\w+%|%\(\w+\)s|\W+|.*EXAMPLE(KEY)?"
    r"|(?i:(your|insert|replace|change)[-_ ]?(me|[a-z_ -]*(key|token|secret|password|here))[\d_-]*"
    r"|(my|db)?[-_]?pass(word)?|secret)"
)
_PATH = re.compile(r"(~|\.{0,2})/|[A-Z]:\\")
_SCHEME = re.compile(r"(bearer|basic|token|api-?key) +", re.IGNORECASE)


def is_words(text: str) -> bool:
    """As `customer_email` and `gpt-4o-mini` are."""
    return _WORDS.fullmatch(text) is not None


def looks_random(text: str) -> bool:
    """It has a long run of letters and digits, or one in which they are mixed."""
    return any(
        len(run) >= 24
        or (
            re.search(r"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d", run)
            and (len(run) >= 8 or not (run.islower() or run.isupper()))
        )
        for run in re.findall(r"[A-Za-z0-9]{6,}", text)
    )


def _is_path(value: str) -> bool:
    return bool(_PATH.match(value)) and bool(
        os.path.exists(value) or re.search(r"./.*\.\w{1,5}$", value) or not looks_random(value)
    )


def _treat_value(name: str, value: str) -> Treatment:
    if len(value) < _SHORTEST or _is_path(value):
        return "keep"
    is_plain = _PLAIN.fullmatch(value) and (is_words(value) or not value.isalpha())
    if (is_plain or _PLACEHOLDER.fullmatch(value)) and not looks_random(value):
        return "keep"
    if _NAMES_SOMETHING_ELSE.search(name):
        is_like_a_key = re.fullmatch(r"[\w+/=]{16,}", value) and looks_random(value)
        return "hide" if is_like_a_key and _MENTIONS_A_SECRET.search(name) else "keep"
    if _NAMES_A_SECRET.search(name):
        return "alarm"
    if _NAMES_A_KEY.search(name) and not name.endswith("PRIMARY_KEY"):
        return "hide" if is_words(value) else "alarm"
    return "alarm" if _MENTIONS_A_SECRET.search(name) and looks_random(value) else "keep"


def secrets_in(name: str, value: str) -> Iterator[tuple[str, Treatment]]:
    """What is secret in the value of a variable, a header, an option or a field."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).upper().strip("_")
    words, value = _STAGE.sub("", words), value.strip().strip("\"'")
    if scheme := _SCHEME.match(value):
        value = value[scheme.end() :]
        if scheme[1].lower() == "basic":
            with contextlib.suppress(ValueError):
                yield from secrets_in("PASSWORD", base64.b64decode(value).decode().split(":")[-1])
    if (treatment := _treat_value(words, value)) != "keep":
        yield value, treatment
        # A list of keys, a cookie, a file of JSON or a private key may be shown a part at a time.
        for part in re.split(r"[\s,;\"]+", value):
            for piece in {part, part.rstrip("=").partition("=")[2]} - {value}:
                if len(piece) >= _SHORTEST and looks_random(piece):
                    yield piece, treatment
    for password in _URL_PASSWORD.findall(value):
        yield from secrets_in("PASSWORD", unquote(password))
    if "://" in value and "?" in value:
        for field, given in parse_qsl(value.partition("?")[2].replace("+", "%2B")):
            yield from secrets_in("SIG" if field == "code" else field, given)
    for field, given in re.findall(r"(?i)(?:^|[; ])(password|pwd|accountkey)=([^;\s]+)", value):
        if given != value:  # a connection string
            yield from secrets_in(f"_{field}_PASSWORD", given)


class Shape(NamedTuple):
    """A kind of key. Its pattern's last group is the secret."""

    kind: str
    hint: str  # text that any match contains, since looking for that is far quicker
    pattern: re.Pattern[str]


# Not within a word, though it may follow an escape such as \n, %20 or a colour.
_EDGE = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\dm))"
_URL_PASSWORD = re.compile(
    r"://[\w.%+@~-]{0,128}:(?!\d+[?#,;)])([^\s/\"']{4,256})@(?!sha\d+:)(?=[\w\[])"
)
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?=[\s\S]{0,200}?[A-Za-z0-9+/]{16})"
    r"(?:(?:(?!-----)[\s\S])*-----END [A-Z ]*-----|[\s\w+/=\\]*)"
)
SHAPES = [
    *(
        Shape(kind, hint, re.compile(f"{_EDGE}({pattern})"))
        for kind, hint, pattern in [
            ("an API key (sk-)", "sk-", r"sk-(?=[\w-]{0,200}[\dA-Z])[\w-]{20,}"),
            ("a Stripe key", "k_live_", r"[sr]k_live_\w{16,}"),
            ("a Groq key", "gsk_", r"gsk_\w{20,}"),
            ("a Hugging Face token", "hf_", r"hf_[A-Za-z0-9]{30,}"),
            *(("a GitHub token", f"gh{use}_", rf"gh{use}_\w{{30,}}") for use in "pos"),
            ("a GitHub token", "github_pat_", r"github_pat_\w{30,}"),
            ("a Slack token", "xox", r"xox[abprs]-[\w-]{10,}"),
            ("an AWS key", "AKIA", r"AKIA[0-9A-Z]{16}"),
            ("a Google key", "AIza", r"AIza[\w-]{35}"),
            ("a JWT", "eyJ", r"(?<![_-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
        ]
    ),
    Shape("a private key", "PRIVATE KEY", re.compile(f"({_PRIVATE_KEY})")),
    Shape("a bearer token", "earer ", re.compile(r"[Bb]earer (?=[\w.~+/-]*\d)([\w.~+/-]{16,}=*)")),
    Shape("the password in a URL", "://", _URL_PASSWORD),
]
# The start of a key, and perhaps its end, around the mark of a cut.
CUT_KEY = re.compile(
    _EDGE + r"(?:sk-|[sr]k_live_|gsk_|hf_|gh[pos]_|github_pat_|xox[abprs]-|AKIA|AIza|eyJ)"
    r"([\w-]{4,400}(?:\.\.\.[\w-]*|…|(?=\s\[cut)))"
)


def treat_shape(shape: Shape, found: re.Match[str]) -> Treatment:
    """Documentation and product codes have the shapes of keys too."""
    text = found[1]
    if _PLACEHOLDER.fullmatch(text):
        return "keep"
    if shape.pattern is _URL_PASSWORD:
        is_default = len(text) < 6 or found[0].startswith(f"://{text}:")  # as guest:guest
        return "hide" if is_default else "alarm"
    if is_words(text):
        is_issued = re.match(r"(?i)(sk-(proj|ant|live|test)-|xox)(?!.*(your|example))", text)
        return "alarm" if is_issued else "keep"
    return "hide" if re.search(r"[-_][xX]{10,}$", text) else "alarm"
