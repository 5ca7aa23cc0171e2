"""Removes secrets from text that is shown to people or to the knowledge phases.

`redact` removes the run's own keys. `scrub` also removes whatever looks like somebody's secret.
Neither is for files or answers that are graded, where a test's dummy key is part of the work.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ksi.text.json_values import map_strings, strings_in

MASK = "[secret]"
_SHORTEST_SECRET = 8
_SHORTEST_KEY = 6
_SHORTEST_REAL_KEY = 20
# Local servers take placeholder keys such as "not-needed", which also occur in ordinary text.
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z _-]{0,10}|[A-Z _-]{1,11}")
# By chance, such a key can be part of a hash or of a longer number.
_SHORT_HEX = re.compile(r"[0-9a-f]{1,12}")
_SECRET_NAME = re.compile(r"(key|token|secret|passw(or)?d|pwd|sig(nature)?|auth|^code)$", re.I)

# The detectors of `detect-secrets` that know a token by its own form. The others need a name
# beside it, which `_ASSIGNMENT` covers, or take hashes and addresses for secrets.
_DETECTORS = (
    "aws.AWSKeyDetector",
    "discord.DiscordBotTokenDetector",
    "github_token.GitHubTokenDetector",
    "gitlab_token.GitLabTokenDetector",
    "jwt.JwtTokenDetector",
    "mailchimp.MailchimpDetector",
    "openai.OpenAIDetector",
    "pypi_token.PypiTokenDetector",
    "sendgrid.SendGridDetector",
    "slack.SlackDetector",
    "square_oauth.SquareOAuthDetector",
    "stripe.StripeDetector",
    "telegram_token.TelegramBotTokenDetector",
)
# Forms that the library lacks, most of them those of model providers.
_NEWER_TOKENS = re.compile(
    r"sk-(?:ant|proj|or|svcacct)-[\w-]{16,}|sk-(?=[a-zA-Z_-]{0,40}\d)[\w-]{20,}|AIza[\w-]{35}"
    r"|(?:hf_|gsk_|xai-|npm_|[rs]k_test_|whsec_)[A-Za-z0-9]{24,}|(?:github_pat|gh[pousr])_\w{20,}"
)
# Only long words go to the token rules, which keeps ordinary text quick.
_WORD_BYTES_AS_X = re.sub(rb"[\w.:/+=-]", b"x", bytes(range(256)))
_LONG_WORD = re.compile(b"x" * 20 + b"x*")
# The library takes a tenth of a second to import, so it waits for a word that looks random.
_RANDOM = re.compile(r"[A-Za-z0-9]{16}|\d{6}-\d|[a-z][A-Z0-9][\w-]{0,4}[a-z][A-Z]|xox.-|glpat-")
_LONGEST_TOKEN = 4_096
_REST_OF_TOKEN = re.compile(r"(?:[\w-]|\.(?=[\w-]{16}))*", re.A)

_NAME = (
    r"pass(?:word|wd|phrase)|_pass|pwd|secret|token|credentials?"
    r"|(?:api|access|account|auth|private|secret|signing|encryption|license|master)[_-]?key|_key"
)
# Looking for these first is far quicker than matching every text against `_ASSIGNMENT`.
_PARTS_OF_NAMES = (b"pass", b"pwd", b"secret", b"token", b"credential", b"key")
_ASSIGNMENT = re.compile(
    rf"""(?P<name>{_NAME})(?:\\?["'])?\]?"""
    r"(?:: ?str(?= =))?(?P<sign>[ \t]{0,20}(?::=|=>|[:=])[ \t]{0,20}| is | )"
    # The value is not consumed, since it may start another assignment.
    r"""(?=[br]?\\?(?P<quote>["'`])(?P<quoted>[^\n"'`\\]{4,200})\\?(?P=quote)"""
    r"""|(?P<bare>[^\s"'`\\,;&]{4,500}))""",
    re.I,
)
_REFERENCE = re.compile(r"[$<\[{%(*=/~]|\.\.|x{3}|your[_ -]|(?:none|null|true|false)$", re.I)
_DIGITS_AND_LETTERS = re.compile(r"\d[^A-Za-z\d]*[A-Za-z]|[A-Za-z][^A-Za-z\d]*\d")
_PARTS_OF_A_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_EXPRESSION = re.compile(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]\w*(?:\.[A-Za-z_]\w{0,24})+$")
# Each is tried only on text that holds its key. Group 1 is the secret.
_IN_CONTEXT = {
    "://": re.compile(r"://[^\s:/@]{0,200}:(?![$<{\[%*])([^\s/]{1,200})@"),
    "Bearer ": re.compile(r"Bearer ((?=[A-Za-z._~+/-]{0,40}\d)[\w.~+/-]{8,}=*)"),
    "Basic ": re.compile(r"[Aa]uthorization\W{1,6}Basic ([A-Za-z0-9+/]{8,}=*)"),
    "PASSWORD=": re.compile(r"""PASSWORD=(?![$<{\[%*(=])([^\s"'`\\]{4,200}?)[;,.)]*(?!\S)"""),
    "assword>": re.compile(r"<[Pp]assword>(?![$<{\[%*])([^<\s]{4,200})</"),
    "curl ": re.compile(
        r"""curl [^\n]{0,200}?(?:-u|--user) ["']?[\w.@-]+:(?![$<{\[])([^\s"']{4,})"""
    ),
    "mysql": re.compile(r"""mysql\w* [^\n]{0,200}?(?<= )-p["']?(?![$<{\[])([^\s"'`]{4,})"""),
    "PRIVATE KEY": re.compile(
        r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?:\s|\\[rn])*+"
        r"(?=\S{16}|[A-Z][\w-]+: )"
        r"((?:(?:\s|\\[rn])*+(?:[A-Z][\w-]{1,20}: [^\n\\]{1,80}+|[A-Za-z0-9+/=]++))+)"
    ),
}

_MOST_HARMLESS = 200_000

_secrets: set[str] = set()
_harmless: set[int] = set()


def register_secret(value: str | None) -> None:
    """Have a value redacted from now on, unless it is a plain word or a small number."""
    is_mixed = value and len(value) >= _SHORTEST_KEY and _DIGITS_AND_LETTERS.search(value)
    if value and (is_mixed or _is_distinctive(value)):
        _secrets.add(value)


def register_url(url: str) -> None:
    """Register the URL's password, and the values in its query that are named like keys."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return  # Whoever uses the URL reports this.
    keys = [value for name, value in parse_qsl(parts.query) if _SECRET_NAME.search(name)]
    for value in filter(None, [parts.password, *keys]):
        register_secret(value)
        register_secret(unquote(value))


def register_settings(settings: Mapping[str, str]) -> None:
    """Register the keys and passwords among variables, such as those of a provider profile."""
    for name, value in settings.items():
        if "://" in value:
            register_url(value)
        elif _SECRET_NAME.search(name):
            register_secret(value)


def without_credentials(url: str) -> str:
    """The URL without its user, its password and the keys in its query."""
    address, _, query = re.sub(r"//[^/]*@", "//", url).partition("?")
    kept = [each for each in query.split("&") if not _SECRET_NAME.search(each.partition("=")[0])]
    return f"{address}?{'&'.join(kept)}" if any(kept) else address


def redact(text: str, *, keep_dummy_keys: bool = False) -> str:
    """Remove the run's own keys. A short one may be a dummy that is also part of the task."""
    return _without(text, _real_keys() if keep_dummy_keys else _secrets)


def redact_data(value: Any, *, keep_dummy_keys: bool = False) -> Any:
    """Redact each string of JSON data. In the encoded text, a key could match part of a number."""
    keys = _real_keys() if keep_dummy_keys else tuple(_secrets)
    return map_strings(value, lambda text: _without(text, keys), _redacted_name)


def without_values(text: str, values: Iterable[str]) -> str:
    """Remove values that are secret in this text alone."""
    return _without(text, filter(_is_distinctive, values))


def holds_a_key(data: bytes) -> bool:
    """Whether a file holds one of the run's own keys that is too long to be a dummy."""
    return any(key.encode(errors="replace") in data for key in _real_keys())


def _real_keys() -> list[str]:
    return [each for each in tuple(_secrets) if len(each) >= _SHORTEST_REAL_KEY]


def scrub(text: str, also: Iterable[str] = ()) -> str:
    """Remove the run's own keys, what looks like a secret, and the words in `also`."""
    for word in filter(None, also):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", MASK, text)
    return str(scrub_data(text))


def scrub_data(value: Any) -> Any:
    """Scrub each string of JSON data. A secret that is recognised in one is removed from all."""
    return scrubber_for(value)(value)


def scrubber_for(context: Any) -> Callable[[Any], Any]:
    """Like `scrub_data`, but it also removes the secrets that `context` holds.

    An agent that read `PASSWORD=x` in one step may use the bare `x` in the next.
    """
    texts = frozenset(strings_in(context))
    found = _secrets_by_text(texts)
    known = {*_secrets, *(e for secrets in found.values() for e in secrets if _is_distinctive(e))}

    def clean(text: str) -> str:
        is_harmless = text in texts and text not in found
        return _without(text if is_harmless else _masked(text), known)

    return lambda value: map_strings(value, clean, _redacted_name)


def _secrets_by_text(texts: frozenset[str]) -> dict[str, list[str]]:
    """Search the texts, unless they are known to hold no secret: each phase reads a transcript."""
    if hash(texts) in _harmless:
        return {}
    found = {text: secrets for text in texts if (secrets := [text[a:b] for a, b in _spans(text)])}
    if len(_harmless) >= _MOST_HARMLESS:
        _harmless.clear()
    if not found:
        _harmless.add(hash(texts))
    return found


def _redacted_name(name: Any) -> Any:
    """The names in a dict lose only the run's own keys, and none that may be a dummy."""
    is_long = isinstance(name, str) and len(name) >= _SHORTEST_REAL_KEY
    return redact(name, keep_dummy_keys=True) if is_long else name


def _is_distinctive(value: str) -> bool:
    """Whether it can be removed wherever it stands, without harm to ordinary text."""
    return len(value) >= _SHORTEST_SECRET and not _PLAIN_WORDS.fullmatch(value)


def _without(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=lambda each: (-len(each), each)):
        if secret in text and _SHORT_HEX.fullmatch(secret):
            text = re.sub(rf"(?<![0-9a-f]){secret}(?![0-9a-f])", MASK, text)
        else:
            text = text.replace(secret, MASK)
    return text


def _masked(text: str) -> str:
    parts, position = [], 0
    for start, end in sorted(_spans(text)):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the text holds secrets."""
    for word in _long_words(text):
        yield from _token_spans(text, word.start(), min(word.end(), word.start() + _LONGEST_TOKEN))
    for key, pattern in _IN_CONTEXT.items():
        if key in text:
            yield from (match.span(1) for match in pattern.finditer(text))
    for start, end in _lines_with_a_name(text):
        yield from filter(None, map(_assigned_secret, _ASSIGNMENT.finditer(text, start, end)))


def _lines_with_a_name(text: str) -> set[tuple[int, int]]:
    """Return the start and the end of each line that may assign a secret."""
    lowered, lines = text.encode("ascii", "replace").lower() + b"\n", set()
    for part in _PARTS_OF_NAMES:
        end = 0
        while (found := lowered.find(part, end)) >= 0:
            end = lowered.index(b"\n", found)
            lines.add((lowered.rfind(b"\n", 0, found) + 1, end))
    return lines


def _long_words(text: str) -> Iterator[re.Match[bytes]]:
    """A run of one byte is found several times sooner than a run of a class of characters."""
    return _LONG_WORD.finditer(text.encode("ascii", "replace").translate(_WORD_BYTES_AS_X))


def _token_spans(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    library = _library_rules() if _RANDOM.search(text, start, end) else []
    for rule in [_NEWER_TOKENS, *library]:
        for match in rule.finditer(text, start, end):
            before = text[max(match.start() - 2, 0) : match.start()]
            if not before[-1:].isalnum() or before == "\\n":
                rest = _REST_OF_TOKEN.match(text, match.end())
                yield match.start(), rest.end() if rest else match.end()


@cache
def _library_rules() -> list[re.Pattern[str]]:
    """Only the patterns are taken, so no detector can ask a service whether a key is live."""
    names = (each.split(".") for each in _DETECTORS)
    detectors = (getattr(import_module(f"detect_secrets.plugins.{m}"), name) for m, name in names)
    return [rule for each in detectors for rule in each.denylist]


def _assigned_secret(match: re.Match[str]) -> tuple[int, int] | None:
    """Tells `password = "hunter2"` from `token = next(tokens)` and `password: str`."""
    group = "quoted" if match["quote"] else "bare"
    value = match[group] if match["quote"] else match[group].rstrip(".:)]}")
    if _REFERENCE.match(value) or (group == "bare" and _EXPRESSION.match(value)):
        return None
    if _is_secret(match["name"], match["sign"], value, is_literal=match["quote"] in ("'", '"')):
        return match.start(group), match.start(group) + len(value)
    return None


def _is_made_of_words(value: str) -> bool:
    """Whether it is a name such as `created_at_2024_desc`, which a sort or a cache has as key."""
    parts = _PARTS_OF_A_NAME.findall(value)
    words = [each for each in parts if each.isalpha()]
    numbers = [each for each in parts if each.isdigit()]
    is_divided = not (value.isalnum() and (value.islower() or value.isupper()))
    are_short = all(len(each) <= 14 for each in parts) and len(numbers) <= 3
    return is_divided and are_short and 0 < 3 * len(words) <= sum(map(len, words))


def _is_secret(name: str, sign: str, value: str, *, is_literal: bool) -> bool:
    """The less the name and the sign say, the more the value must look like a secret."""
    is_password = bool(re.search("pass|pwd|secret", name, re.I))
    is_random = " " not in value and bool(_DIGITS_AND_LETTERS.search(value))
    if name.lower() in ("_key", "token") and _is_made_of_words(value):
        return False
    if sign in (" ", " is ") or name.lower() == "_key":
        return (
            is_random and "=" not in value.rstrip("=") and len(value) >= (8 if is_password else 16)
        )
    is_variable = name.isupper() and sign == "="
    if not is_password:
        return len(value) >= (8 if is_random else 16) and (is_random or is_variable)
    if is_variable or (is_literal and (name.isupper() or " " not in value)):
        return True
    # `password=user_password` passes a variable on, but no variable has a hyphen.
    is_no_name = "-" in value or (sign == "=" and not re.search("_|pass|secret", value, re.I))
    return (is_random and len(value) >= 6) or (is_no_name and " " not in value and len(value) >= 12)
