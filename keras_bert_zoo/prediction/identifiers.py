"""Finds e-mail addresses, IBANs, payment cards, IP addresses and phone numbers in a text.

A pattern finds each candidate, and a library checks it: by its check digits, where it has any.
"""

import functools
import ipaddress
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from phonenumbers import Leniency, PhoneNumberMatcher, is_possible_number_string
from stdnum import iban, luhn

from keras_bert_zoo.metrics.entities import Entity

Spans = Iterator[tuple[int, int]]

_SPACE = r" \xa0\u2009\u202f\u3000"
_DASH = r"\-\u2010-\u2015\u2212\uff0d"
_CJK = r"\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"  # whose words have no space before an address
_OF_A_MAILBOX = rf"[^\W{_CJK}]|[%+\-]"
# The parts' lengths are bounded, as in RFC 5321, which keeps the search linear.
_EMAIL = re.compile(
    rf"""(?x)
    (?: (?:{_OF_A_MAILBOX}) (?:{_OF_A_MAILBOX}|[.'&=\#$~]){{0,63}} | [{_CJK}]{{1,16}} )
    [@\uff20] (?:[\w\-]{{1,63}}\.){{1,8}} [^\W\d_]{{2}} [a-zA-Z0-9\-]{{0,61}} (?<!-)
    """
)
_IBAN_START = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]{2}[0-9]{2}|[A-Z]{2}[0-9]{2}")
_IBAN_GROUP = re.compile(rf"[{_SPACE}{_DASH}\n]{{0,2}}[A-Za-z0-9]{{1,34}}")
_CARD_START = re.compile(r"(?<!\d)(?<!\d\.)\d{4}")
_CARD_GROUP = re.compile(rf"[{_SPACE}{_DASH}.\n]{{0,3}}\d{{1,19}}(?!\d)")
_IPV4 = re.compile(r"(?<![0-9])(?<![0-9]\.)[0-9]{1,3}(?:\.[0-9]{1,3}){3}(?!\.?[0-9])")
_IPV6 = re.compile(
    r"(?i)(?<![0-9a-z])(?=[0-9a-f:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?:(?:\.[0-9]{1,3}){3})?"
    r"(?<![^:]:)(?![0-9a-z])"
)
_NUMBER = re.compile(
    rf"""(?x)
    (?: \(? [+\uff0b] [ ]? \d++ \)? | (?<![0-9A-Za-z]) (?<!\d\.) (?: \(\d{{1,5}}\) | \d++ ) )
    (?: [{_SPACE}{_DASH}./]{{0,3}}+ (?: \(\d{{1,5}}\) | \d{{1,15}}(?!\d) ) )*+
    """
)
_NUMBER_GROUP = re.compile(r"\(?(?:[+\uff0b] ?)?\d+\)?")
_YEAR = r"(?:1\d|20)\d\d"
_DATE_OR_AMOUNT = re.compile(
    rf"""(?x)
    {_YEAR} \D{{1,3}} {_YEAR}  # a span of years
    | ({_YEAR} (\D) \d\d? \2 \d\d? | \d\d? (\D) \d\d? \3 {_YEAR}) (\D+ \d\d?)*  # and its time
    | \d+ \. \d+
    | [1-9]\d{{0,2}} (\D \d{{3}})* \D 000  # a round amount
    """
)
_MOST_GROUPS = 8  # of digits in a phone number
_FEWEST_DIGITS = 8  # in one that has no country code
# A number with no country code is tried as one of each of these.
_REGIONS = """
    US GB DE FR IN CN JP BR ES IT NL PL RU TR MX ID KR AU CA SE NO DK FI CH AT BE PT IE NG ZA PK PH
    """.split()  # noqa: SIM905
_REGIONS_OF_BARE_DIGITS = ("US", "IN", "CN")  # which people write with no leading 0


def _emails(text: str) -> Spans:
    has_one = "@" in text or "\uff20" in text
    return (match.span() for match in _EMAIL.finditer(text if has_one else ""))


def _checked_runs(
    text: str, start: re.Pattern[str], group: re.Pattern[str], is_valid: Callable[[str], bool]
) -> Spans:
    """Yields the runs of whole groups that are valid, since other groups may follow a number."""
    for opening in start.finditer(text):
        end, characters = opening.start(), ""
        while len(characters) < 34 and (following := group.match(text, end)):
            end = following.end()
            characters += "".join(filter(str.isalnum, following[0]))
            if is_valid(characters):
                yield opening.start(), end


def _ibans(text: str) -> Spans:
    def is_valid(number: str) -> bool:
        return len(number) >= 15 and iban.is_valid(number, check_country=False)

    return _checked_runs(text, _IBAN_START, _IBAN_GROUP, is_valid)


def _cards(text: str) -> Spans:
    def is_valid(number: str) -> bool:
        digits = str(int(number))  # which may be another script's
        # No issuer's numbers begin with 0 or 1, as a time in milliseconds does.
        return 13 <= len(digits) == len(number) <= 19 and digits[0] != "1" and luhn.is_valid(digits)

    return _checked_runs(text, _CARD_START, _CARD_GROUP, is_valid)


def _ip_addresses(text: str) -> Spans:
    for match in (*_IPV4.finditer(text), *_IPV6.finditer(text if ":" in text else "")):
        unpadded = re.sub(r"\b0+(?=[0-9])", "", match[0])
        try:
            ipaddress.ip_address(unpadded)
        except ValueError:
            continue
        if re.search("[0-9]", unpadded):  # and not a name in code, such as `add::face`
            yield match.span()


def _phones(text: str) -> Spans:
    for match in _NUMBER.finditer(text):
        groups = list(_NUMBER_GROUP.finditer(text, *match.span()))
        # Digits in fours are a card's or an order's number, and not several phones'.
        if len(groups) < 4 or {len(group[0]) for group in groups} != {4}:
            for first in _openings(text, groups):
                start = groups[first].start()
                ends = (group.end() for group in reversed(groups[first : first + _MOST_GROUPS]))
                if end := next((end for end in ends if _is_phone(text[start:end])), None):
                    yield start, end


def _openings(text: str, groups: Sequence[re.Match[str]]) -> Iterator[int]:
    """Yields the groups where a phone number may begin, as after a date or another number."""
    yield 0
    for place, group in enumerate(groups[1:], 1):
        is_apart = text[group.start() - 1].isspace() or text[group.start() - 1] == "/"
        is_joined_to_next = text[group.end() : group.end() + 1] in ("-", ".")
        is_likely = group[0][0] in "0(" or is_joined_to_next or len(group[0]) >= _FEWEST_DIGITS
        if is_apart and is_likely:
            yield place


@functools.lru_cache(maxsize=4096)
def _is_phone(written: str) -> bool:
    """Whether it is valid somewhere, and has that region's trunk prefix or its grouping."""
    written = unicodedata.normalize("NFKC", written)
    digits = "".join(filter(str.isdigit, written))
    if "+" in written:  # a possible length will do, since new ranges are always opening
        return is_possible_number_string(written, "")
    if not _FEWEST_DIGITS <= len(digits) <= 15 or _DATE_OR_AMOUNT.fullmatch(written):
        return False
    has_prefix = digits.startswith("0")
    leniency = Leniency.VALID if has_prefix else Leniency.EXACT_GROUPING
    return any(
        match.raw_string == written
        for region in (
            _REGIONS_OF_BARE_DIGITS if written == digits and not has_prefix else _REGIONS
        )
        for match in PhoneNumberMatcher(written, region, leniency, max_tries=1)
    )


_FINDERS: list[tuple[str, Callable[[str], Spans]]] = [
    ("IBAN", _ibans),
    ("CARD", _cards),
    ("IP_ADDRESS", _ip_addresses),
    ("PHONE", _phones),
]


def find(text: str) -> list[Entity]:
    """Returns spans that may overlap, those with the surer checks first."""
    finders = [("EMAIL", _emails), *(_FINDERS if re.search(r"\d", text) else ())]
    return [Entity(start, end, kind) for kind, finder in finders for start, end in finder(text)]
