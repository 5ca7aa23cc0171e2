"""Recognises contacts, account numbers, addresses and people's names in a text."""

import pkgutil
import re
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import NamedTuple

_loading = threading.Lock()

NAME = "a person's name"

_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}\b")
_NOBODYS_DOMAINS = ("example.com", "example.org", "example.net", "@github.com", "@gitlab.com")
_IBAN = re.compile(r"\b[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]){11,30}")
# Digits in groups, as people write them. Single digits in a row are a list or a grid.
_NUMBER = re.compile(r"(?<![\d+])\+?\(?\d+\)?(?:[ ./-]?\(?\d\)?(?=[ .-]?\d\d)|[ ./-]?\(?\d\d+\)?)*")
_STREETS = (
    "street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|court|ct|place|pl|square|terrace|crescent"
    "|boulevard|blvd|close|gardens|grove|highway|parkway|circle|row|walk|hill|mews|park|trail"
)
_STREETS_BEFORE = "rue|avenue|boulevard|calle|avenida|carrer|via|viale|piazza|rua|ulica|jalan"
_STREET_ENDINGS = "stra(?:ß|ss)e|str\\.|weg|gasse|allee|platz|straat|laan|gracht|gatan|vej|katu"
_PROPER = r"(?:[^\W\d_a-z][\w'.-]*|\d+(?:st|nd|rd|th))"
_ADDRESS = re.compile(
    rf"\b\d{{1,5}}[A-Za-z]?,? (?:{_PROPER} ){{1,3}}(?i:{_STREETS})\b"
    rf"|\b\d{{1,5}},? (?i:{_STREETS_BEFORE}) (?:[a-z']{{1,3}} ?){{0,2}}{_PROPER}"
    rf"|\b(?=[A-Z])(?i:{_STREETS_BEFORE}) (?:[a-z']{{1,3}} ){{0,2}}"
    rf"(?:{_PROPER},? ){{1,3}}\d{{1,4}}\b"
    rf"|\b{_PROPER} ?(?i:{_STREET_ENDINGS}) \d{{1,4}}\b|\b(?i:p\.? ?o\.? box) \d+"
)
_LOOSE_ADDRESS = re.compile(
    r"(?i:\b\d{1,5} (?:\w+ ){1,2}(?:street|road|avenue|lane|drive)\b)"
    r"|\b[A-Z]{1,2}\d\w? \d[A-Z]{2}\b"
)
_PARTICLES = frozenset({"van", "von", "der", "den", "de", "da", "del", "di", "bin", "al", "el"})
_WORD = re.compile(r"(?<![\w@/.-])[^\W\d_]+(?:['\u2019-][^\W\d_]{2,})*(?![\w@/]|\.\w)")
_TITLES = frozenset({"mr", "mrs", "ms", "miss", "dr", "prof", "herr", "frau", "dear"})
_INTRODUCTIONS = ("name is", "name:", "i am", "i'm", "i\u2019m", "this is", "regards,", "signed,")
_ROLES = ("customer", "client", "holder", "patient", "owner", "sender", "recipient", "user")
_OWNED = ("account", "acct", "konto", "card", "customer", "member", "policy", "passport", "licen")
_OWNED_TOO = ("phone", "call", "ssn", "birth", "born", "dob")
_FEWEST_DIGITS, _ACCOUNT_DIGITS = 6, 8
_NAME_CHARS = 80


class Detail(NamedTuple):
    """Something in a text that may be a person's. If it is `certain`, its form alone says so."""

    kind: str
    text: str
    certain: bool = True


def contacts_and_numbers(text: str) -> Iterator[Detail]:
    for address in _EMAIL.findall(text) if "@" in text else ():
        yield Detail("an e-mail address", address, not address.lower().endswith(_NOBODYS_DOMAINS))
    for match in _ADDRESS.finditer(text):
        yield Detail("a postal address", match[0])
    for match in _LOOSE_ADDRESS.finditer(text):
        yield Detail("a postal address", match[0], certain=False)
    for match in _IBAN.finditer(text):
        if iban := _iban_at_start_of(match[0]):
            yield Detail("an account number", iban)
    for match in _NUMBER.finditer(text):
        if len(_digits_of(match[0])) >= _FEWEST_DIGITS:
            yield _number(match[0], text[max(match.start() - 30, 0) : match.start()].lower())


def _digits_of(text: str) -> str:
    return "".join(filter(str.isdigit, text))


def _iban_at_start_of(text: str) -> str | None:
    from stdnum import iban

    starts = (text[:end] for end in range(len(text), 14, -1))
    return next((each for each in starts if iban.is_valid(each, check_country=False)), None)


def _number(text: str, words_before: str) -> Detail:
    from phonenumbers import Leniency, PhoneNumberMatcher
    from stdnum import luhn
    from stdnum.us import ssn

    digits = _digits_of(text)
    # A card's number is often followed by its date.
    is_valid = any(len(digits) >= n and luhn.is_valid(digits[:n]) for n in (15, 16))
    if (is_valid or len(digits) == 16) and "." not in text:
        return Detail("a card number", text)
    if "-" in text and ssn.is_valid(text):
        return Detail("a social security number", text)
    # Bare digits, such as 2147483647, can be anything.
    is_grouped = not text.replace(".", "", 1).isdigit() and text.count(".") != 3
    region = "GB" if text.lstrip("(").startswith("0") else "US"
    if is_grouped and len(digits) > _ACCOUNT_DIGITS:
        matcher = PhoneNumberMatcher(text, region, leniency=Leniency.POSSIBLE)
        if matcher.has_next():
            return Detail("a phone number", text)
    is_owned = any(word in words_before for word in (*_OWNED, *_OWNED_TOO))
    return Detail("a number", text, is_owned and len(digits) >= _ACCOUNT_DIGITS)


def around_names_of(lesson: str, text: str) -> str:
    """Return the parts of a long text in which a word of the lesson may be part of a name."""
    known, spellings = _vocabulary(), set()
    for word in set(_WORD.findall(lesson)):
        is_first = word.casefold().partition("-")[0] in known.first_names
        is_rare = not _is_everyday(word)
        if is_first or is_rare:
            spellings |= {word[0].upper() + word[1:], word.title(), word.upper()}
        if is_first and is_rare:
            spellings.add(word.lower())
    places = (
        found.start()
        for each in spellings
        if each in text
        for found in re.finditer(rf"{re.escape(each)}\b", text)
    )
    parts = (text[max(at - _NAME_CHARS, 0) : at + _NAME_CHARS] for at in sorted(places))
    return "\n".join(dict.fromkeys(parts))


def names_in(text: str) -> tuple[Detail, ...]:
    """People's names. One is `certain` if it is introduced as a name, or is a known one."""
    words = list(_WORD.finditer(text))
    found = []
    for word in words:
        if _is_proper(word[0]) and _is_introduced(text[max(word.start() - 12, 0) : word.start()]):
            found.append(Detail(NAME, word[0]))
    parts = (each for each in words if len(each[0]) > 1 and each[0] not in _PARTICLES)
    for first, second in pairwise(parts):
        between = text[first.end() : second.start()]
        is_initial = len(between) <= 4 and between.strip(" .").isupper()
        is_adjacent = is_initial or (
            between.startswith(" ") and _PARTICLES.issuperset(between.split())
        )
        if is_adjacent and (name := _full_name(first[0], second[0], between)):
            before = text[max(first.start() - 16, 0) : first.start()].lower().rstrip(" :,(")
            is_somebody = before.removesuffix(" is").removesuffix(" was").endswith(_ROLES)
            found.append(name._replace(certain=name.certain or is_somebody))
    return tuple(dict.fromkeys(found))


def is_first_name(word: str) -> bool:
    return _is_proper(word) and word.casefold() in _vocabulary().first_names


def proper_words(text: str) -> list[str]:
    """The capitalised words that are not everyday English ones."""
    return [each for each in _WORD.findall(text) if _is_proper(each)]


def _full_name(first: str, last: str, between: str) -> Detail | None:
    known, name = _vocabulary(), Detail(NAME, f"{first}{between}{last}")
    last = last.removeprefix("al-").removeprefix("el-")
    first_name, last_names = first.casefold().partition("-")[0], last.casefold().split("-")
    is_first, is_last = first_name in known.first_names, not known.last_names.isdisjoint(last_names)
    everyday = [each in known.everyday_words for each in (first_name, last_names[0])]
    if not (first[0].isupper() and last[0].isupper()):
        return name._replace(certain=False) if is_first and is_last and not any(everyday) else None
    if is_first and is_last:
        return name._replace(certain=not all(everyday) or first_name in known.usual_first_names)
    if _is_proper(first) and _is_proper(last):
        return name._replace(certain=is_first or is_last)
    return None


def _is_proper(word: str) -> bool:
    return word[0].isupper() and not word.isupper() and not _is_everyday(word)


def _is_everyday(word: str) -> bool:
    return word.casefold() in _vocabulary().everyday_words


def _is_introduced(before: str) -> bool:
    lowered = before.lower().rstrip()
    title = lowered.removesuffix(".").rpartition(" ")[2]
    return title in _TITLES or lowered.endswith(_INTRODUCTIONS)


class _Vocabulary(NamedTuple):
    first_names: frozenset[str]
    usual_first_names: frozenset[str]
    last_names: frozenset[str]
    everyday_words: frozenset[str]


@cache
def _vocabulary() -> _Vocabulary:
    with _loading:  # Threads that import Faker at the same time can deadlock.
        return _load_vocabulary()


@cache
def _load_vocabulary() -> _Vocabulary:
    """The usual names of some eighty countries, and English words, from Faker's lists."""
    from faker.providers import person
    from faker.providers.address.en import Provider as Places
    from faker.providers.lorem.en_US import Provider as English
    from faker.providers.person.en_US import Provider as American

    locales = (each.name for each in pkgutil.iter_modules(person.__path__))
    providers = [import_module(f"{person.__name__}.{each}").Provider for each in locales]

    def listed(*attributes: str, among: Sequence[object] = providers) -> frozenset[str]:
        lists = (getattr(each, attribute, ()) for each in among for attribute in attributes)
        return frozenset(
            name.casefold() for each in lists if not isinstance(each, property) for name in each
        )

    words = [*English.word_list, *(w for each in English.parts_of_speech.values() for w in each)]
    words += [word for country in Places.countries for word in country.split()]
    everyday = frozenset(map(str.casefold, words)) | _TITLES | {"hi", "hello", "thanks", "please"}
    return _Vocabulary(
        first_names=listed("first_names", "first_romanized_names"),
        usual_first_names=listed("first_names", among=[American]),
        last_names=listed("last_names", "last_romanized_names"),
        everyday_words=everyday,
    )
