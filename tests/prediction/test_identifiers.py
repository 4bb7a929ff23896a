"""E-mail addresses, phone numbers, cards, IBANs and IP addresses, with no model."""

import phonenumbers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.prediction import redaction
from tests import real_data


def redacted(text):
    return redaction.redacted(text, [])["redacted"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail o'hara+x@mail.example.co.uk.", "Mail [EMAIL]."),
        ("<josé@bücher.example>, 请写信给li@example.org谢谢", "<[EMAIL]>, 请写信给[EMAIL]谢谢"),
        ("Ring +44 161 496 0123 or 0161 496 0124.", "Ring [PHONE] or [PHONE]."),
        ("(202) 555-0143, 202.555.0144, 2025550145", "[PHONE], [PHONE], [PHONE]"),
        ("+44 161 496 0123 12 times, (+33) 1 99 00 12 34", "[PHONE] 12 times, [PHONE]"),
        ("tel+44 (0)161 496 0123; 2025550143,2025550144", "tel[PHONE]; [PHONE],[PHONE]"),
        ("On 2026-03-04 020 7946 0011 rang", "On 2026-03-04 [PHONE] rang"),
        ("020 7946 0011 020 7946 0012", "[PHONE] [PHONE]"),
        ("5555-5555-5555-4444 12/29 123", "[CARD] 12/29 123"),
        ("Amex 3782\xa0822463\xa010005, no.4242424242424242", "Amex [CARD], no.[CARD]"),
        ("IBAN:NL91 ABNA 0417 1643 00 BIC ABNANL2A", "IBAN:[IBAN] BIC ABNANL2A"),
        ("to no9386011117947.", "to [IBAN]."),
        (
            "From 198.51.100.7:443 and [2001:db8::7]:80.",
            "From [IP_ADDRESS]:443 and [[IP_ADDRESS]]:80.",
        ),
    ],
)
def test_an_identifier_is_replaced_whole(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Order 5555 5555 5555 4445 and order 123456789",
        "NL92ABNA0417164300",
        "On 2026-03-04 12:30:45, 04.03.2026 and in 1990-1995",
        "1 200 000 euros, 1,234,567.89 dollars, 3.14159265 and 1700000000000 ms",
        "+5 points, @nora says 999.1.1.1, v1.2.3.4.5 and std::map",
    ],
)
def test_what_fails_its_check_stays(text):
    assert redacted(text) == text


def test_each_regions_numbers_go_with_their_country_code_and_a_large_ones_without():
    for region in phonenumbers.SUPPORTED_REGIONS:
        for kind in (phonenumbers.PhoneNumberType.FIXED_LINE, phonenumbers.PhoneNumberType.MOBILE):
            number = phonenumbers.example_number_for_type(region, kind)
            forms = ["E164", "INTERNATIONAL", "NATIONAL"][
                : 2 + (region in ["US", "GB", "DE", "FR", "IN", "BR", "JP"])
            ]
            for form in forms if number else ():
                written = phonenumbers.format_number(
                    number, getattr(phonenumbers.PhoneNumberFormat, form)
                )
                assert redacted(f"Ring {written} now") == "Ring [PHONE] now", (region, written)


@given(
    digits=st.from_regex(r"[2-6][0-9]{14}", fullmatch=True),
    separator=st.sampled_from(["", " ", "-"]),
    address=st.ip_addresses().filter(lambda address: any(map(str.isdigit, str(address)))),
)
def test_any_card_with_its_check_digit_and_any_ip_address_go(digits, separator, address):
    doubled = (int(digit) * (2 - place % 2) for place, digit in enumerate(digits))
    number = digits + str(-sum(sum(divmod(value, 10)) for value in doubled) % 10)
    written = separator.join(number[start : start + 4] for start in range(0, 16, 4))
    assert redacted(f"Paid by {written}, from {address} today") == (
        "Paid by [CARD], from [IP_ADDRESS] today"
    )


@pytest.mark.integration
def test_an_encyclopedia_has_none():
    paragraphs = {row["context"] for row in real_data.squad("dev-v1.1")}
    assert [text for text in paragraphs if redacted(text) != text] == []
