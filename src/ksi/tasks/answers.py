"""Finds the answer in a reply: the one that it states, or else the only one that it holds."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from itertools import islice

from ksi.errors import InputError

_MARK = re.compile(
    r"(?P<asked>\banswer[*_\"]*\s?[:\uff1a]|<answer>|^####(?= *\W?\d[^\n]*\Z)"
    r"|\bactually,? the (?:\w+ )?answer is\b:?)"
    r"|(?<!wrong )(?<!incorrect )\b(?:answer|choice|option) (?:is|would be)\b:?|\bI choose\b"
    r"|\\(?:boxed|fbox)\s*(?P<box>\{)",
    re.IGNORECASE | re.MULTILINE,
)
_MOST_MARKS = 20
_FEW_WORDS = 4
_QUESTION_HEADINGS = ("q", "question", "task", "input", "user", "human")
_BETWEEN_BOXES = re.compile(r"\}(?:\$|\\\))?(?:,| ?,? (?:and|or)) ?(?:\$|\\\()?\\boxed\{")
_REASON = re.compile(
    r",? (?:because|since|which)\b|; (?!or\b)| \((?!or\b|not\b)| [\u2013\u2014] (?=[a-z]{2})"
    r"|(?<!\b(?:St|Mr|Ms|Dr|Mt|Ft|Lt|vs))(?<!\b(?:Mrs|Gen|Sgt|Rev))(?<!\bProf)\. |(?<=[a-z]{2})!"
)
_REMARKS = (
    *("(", "note", "let me know", "hope", "i hope", "feel free", "please", "thank", "p.s."),
    *("by the way", "if you have", "if you need", "if you want", "if you'd", "i checked"),
)
"""How a sentence starts that follows the answer, and is no part of it."""
_TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|rm|normal)?|math(?:rm|bf)|mbox)\s*\{([^{}]*)\}")
DECORATION = " \"'`*\u201c\u201d\u2018\u2019"

_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}

_DIGITS = r"(?:\d{1,3}(?:[, ]\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
# A hyphen after a word or a bracket is a dash or a subtraction, not a sign.
_NUMBER = re.compile(
    rf"(?:(?<![\w)])-)?(?:\d+ \d+/[1-9]\d*|(?:{_DIGITS})(?:[eE][-+]?\d{{1,3}}\b|/[1-9]\d*)?)"
)
_LATEX_FRACTION = re.compile(r"(\d?) ?\\[dt]?frac(?:\{(-?\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
_NOT_PART_OF_A_VALUE = re.compile(
    r"\\?[$\u20ac\u00a3\u00a5]|\\[!,()\[\]]|\^\{?\\circ\}?|\u00b0|(?<!\w)\*\*|\*\*(?!\w)"
)
_SIGNS = str.maketrans(dict.fromkeys("\u2212\u2012\u2013\uff0d", "-") | {"\u202f": " "})
_SCALES = (
    r"(?:hundred|thousand|[mb]illion|trillion|dozen|squared|cubed|factorial|sqrt|pi"
    r"|and (?:a|one) (?:half|third|quarter))\b"
)
_SHORT_UNITS = (
    r"(?:[cmkn]?m|[km]?[gls]|h[ra]?|ft|in|yd|mi|lb|oz|[pq]t|px|[ap]m|st|[nr]d|th|or|so)\b"
)
# Letters that end a phrase and are no unit are variables, as in `2 ab`.
_VARIABLES = rf"(?:(?!{_SHORT_UNITS})[a-z]{{1,2}}|abc|xyz)\b(?! [\w$\\]|[-'])"
_UNIT = re.compile(
    rf"(?<=[\d}}])(?:\\? |~)*(?:\\(?:text|mbox|mathrm)\s*\{{(?!\s*{_SCALES})[a-zA-Z ./]+\}}"
    rf"|(?<= )(?!{_SCALES}|{_VARIABLES})[a-zA-Z][a-zA-Z /]+)(?:\^\{{?\d\}}?|[\u00b2\u00b3])?$"
)
# What makes a number part of a larger expression, before it and after it.
_OPERATOR_BEFORE = re.compile(
    r"(?:[-+*/^_{<>|\u00d7\u00f7\u221a\u00b1\u2264\u2265]|\\[a-z]+|\w\(|\d[,:.x]"
    r"|\b(?:not|minus|negative|plus|than|at least|at most|up to)) ?\Z"
)
_OPERATOR_AFTER = re.compile(
    rf" ?(?:[+^_}}\u00b1\u00d7\u00f7\u221a\u03c0\u00b2\u00b3\u00bc-\u00be]|\\[a-z])"
    rf"| ?(?:{_SCALES}|{_VARIABLES})"
    r"| ?(?:[-*/x]|minus|plus|times|over) ?(?:[\d(\\]|[a-z]\b)|[,:.]\d|\.\\[a-z]|\("
    r"|[a-fi-kn-rt-zKMB]\b| [nxyz]\b"
)
_ANOTHER_NUMBER = re.compile(
    r"%?(?: \w+)?,? \(?(?:or|to)(?: \w+)? -?\d|(?:,| and) -?[\d.]+$"
    r"| (?:feet|(?:year|week|day|hour|minute|pound|dollar)s?)(?:,| and)? \d"
)
# Outside LaTeX, `5!` is more likely an exclamation.
_FACTORIAL = re.compile(r"(?<=\d)!(?=[}$]|\\[)\]])")
_MAX_NUMBER_CHARS = 1_000
_ONES = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEENS = (
    *("ten", "eleven", "twelve", "thirteen", "fourteen"),
    *("fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_FROM_TWENTY = [f"{tens} {ones}".strip() for tens in _TENS for ones in ("", *_ONES)]
_NUMBER_WORDS = {word: str(n) for n, word in enumerate(["zero", *_ONES, *_TEENS, *_FROM_TWENTY])}

_MATHEMATICS = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|infty|cdot|times|left|begin|pm|cup|[lg]eq?|sin|cos|tan|log|ln)(?![a-z])"
    r"|[\w)}]\^[-\w({\\]|\u221a|\d\u03c0|\bsqrt\(|\d(?:,\\!|\{,\})\d|\A\d+!\Z"
    r"|\A(?!.*(?:[a-z]{2}|[A-Z]))(?=.*(?:[\w)] ?[+*=] ?[-\w(]|\d[a-z] ?- ?\w))[-+*/=().,\w $]+\Z"
)
_MAX_EXPRESSION_CHARS = 2_000


def compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    """Compile `--answer-pattern`."""
    if not pattern:
        return None
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--answer-pattern is not a regular expression: {error}") from error
    if compiled.groups > 1:
        raise InputError("--answer-pattern may have one group; write the others as (?:...)")
    return compiled


def extract(text: str, pattern: re.Pattern[str]) -> str | None:
    """The pattern's last match, or None if it has none."""
    matches: list[str] = pattern.findall(text)
    return next((match.strip() for match in reversed(matches) if match.strip()), None)


def answer_in_cell(cell: str, pattern: re.Pattern[str] | None) -> str:
    """The right answer in a table's cell, which may hold a worked solution that marks it."""
    if pattern:
        return extract(cell, pattern) or cell
    is_marked = "\\boxed" in cell or cell.rpartition("\n")[2].startswith("####")
    return next(iter(statements(cell)), cell) if is_marked else cell


def usual_match(right_answers: Sequence[str]) -> str:
    """How answers like these are compared: as `number`, `math` or `text`."""
    others = [each for each in right_answers if not is_number(each)]
    words = [each for each in others if not is_mathematics(each)]
    if not others:
        return "number"
    return "math" if len(words) < len(others) and len(words) <= len(right_answers) / 2 else "text"


def statements(reply: str) -> list[str]:
    """What the reply states as its answer, with the statement that should decide first.

    The forms that a prompt asks for, `Answer:` and `\\boxed{}`, go before "the answer is".
    Among equals, the later goes first.
    """
    reply = _BETWEEN_BOXES.sub(", ", reply)
    marks = list(_MARK.finditer(reply))[-_MOST_MARKS:]
    marks.sort(key=lambda mark: (bool(mark.lastgroup), mark.start()), reverse=True)
    return [text for mark in marks if (text := _stated_at(mark))]


def overruled(reply: str) -> list[str]:
    """The statements that do not decide, without those that hold the one that does."""
    decisive, *others = statements(reply) or [""]
    return [each for each in dict.fromkeys(others) if decisive not in each]


def without_further_questions(reply: str, question: str) -> str:
    """Cut off a reply that states its answer and runs on into a question that nobody asked."""
    lines, asked = reply.splitlines(keepends=True), plain(question)
    questions = {
        n: text for n, line in enumerate(lines) if (text := _question_on(line)) is not None
    }
    # A reply may repeat the prompt's examples before it comes to the question itself.
    start = max((n for n, text in questions.items() if text and text in asked), default=0)
    for end in islice((n for n in questions if n > start), _MOST_MARKS):
        if any(map(_gives_an_answer, _MARK.finditer("".join(lines[start:end])))):
            return "".join(lines[:end]).strip()
    return reply


def _gives_an_answer(mark: re.Match[str]) -> bool:
    """Tells "the answer is B" from a reply that first asks "which answer is right"."""
    is_definite = mark.string[: mark.start()].lower().endswith(("the ", "correct ", "final "))
    return bool(mark.lastgroup or is_definite) and bool(_stated_at(mark))


def _question_on(line: str) -> str | None:
    heading, colon, text = line.partition(":")
    is_heading = colon and heading.lower().strip("*# 0123456789") in _QUESTION_HEADINGS
    return plain(text) if is_heading else None


def closing_words(reply: str) -> str:
    """The last statement, if it has the form that was asked for and is only a few words.

    One such as `Answer: none of these` decides, whatever numbers or labels stand around it.
    """
    marks = list(_MARK.finditer(reply))
    stated = _stated_at(marks[-1]) if marks and marks[-1].lastgroup else ""
    words = without_reasons(stated)
    is_short = len(words.split()) <= _FEW_WORDS and not plain(words).endswith(":")
    return stated if is_short and not any(map(str.isdigit, words)) else ""


def _stated_at(mark: re.Match[str]) -> str:
    reply, start = mark.string, mark.end()
    return (_braced(reply, start) if mark["box"] else _first_line(reply[start:])).strip()


def without_reasons(statement: str) -> str:
    """A statement up to where it starts to explain itself."""
    return _REASON.split(statement, maxsplit=1)[0]


def after_answer_mark(reply: str) -> str:
    """What follows the last `Answer:`, or the whole reply if it has none."""
    return reply[max((mark.end() for mark in _MARK.finditer(reply) if mark["asked"]), default=0) :]


def _after_last_mark(reply: str) -> str:
    return str(_MARK.split(reply)[-1])


def _first_line(text: str) -> str:
    if in_json := re.match(r' ?"([^"\n]*)"\s*[,}]', text):
        return in_json[1]
    lines = text.partition("</")[0].lstrip("* ").splitlines()
    return next((line for line in lines if line.strip() not in ("", "\\[", "$$", "```")), "")


def _braced(text: str, start: int) -> str:
    """The text from `start` to the brace that closes the one before it."""
    depth = 1
    for position in range(start, len(text)):
        if text[position - 1] != "\\":
            depth += {"{": 1, "}": -1}.get(text[position], 0)
        if not depth:
            return text[start:position]
    return ""


# Text


def same_text(reply: str, expected: str) -> bool:
    """Whether the reply, or what it states as its answer, is the expected text."""
    given = [reply]
    if stated := statements(reply):
        reasons = islice(_REASON.finditer(stated[0]), _MOST_MARKS)
        given += [stated[0], _after_last_mark(reply), *(stated[0][: it.start()] for it in reasons)]
    return plain(expected) in map(plain, given)


def plain(text: str) -> str:
    """The text without letter case, runs of spaces, quotation marks and a final full stop."""
    text = _TEXT_COMMAND.sub(r"\1", unicodedata.normalize("NFC", text).translate(_FULL_WIDTH))
    spaced = " ".join(text.casefold().split())
    return spaced.strip(DECORATION).removesuffix(".").strip(DECORATION) or spaced


# Numbers


def number_in(reply: str, question: str = "") -> str | None:
    """The number that the reply gives as its answer. None if it gives several, or an expression.

    If it states none, its last sentence with numbers must hold just one that the question lacks.
    """
    said = statements(reply)
    words = plain(without_reasons(said[0]) if said else reply).removesuffix("!")
    words = words.replace("-", " ")
    opens_with_a_word = bool(said) and words.partition(" ")[0] in _NUMBER_WORDS
    if words in _NUMBER_WORDS or opens_with_a_word or closing_words(reply):
        return _NUMBER_WORDS.get(words)
    return _number_in_digits(reply, question)


def _number_in_digits(reply: str, question: str) -> str | None:
    reply = _FACTORIAL.sub(" factorial", reply)
    stated = [text for each in statements(reply) if _NUMBER.search(text := _plain_digits(each))]
    if stated:
        # "The answer is based on 3 eggs" gives way to a statement that opens with its number.
        statement = next((each for each in stated if _NUMBER.match(each)), stated[0])
        return _opening_number(statement) or _only_number(without_reasons(statement), question)
    sentences = re.split(r"\n|(?<=[.!?]) ", _after_last_mark(reply))
    while len(sentences) > 1 and _is_a_remark(sentences[-1]):
        sentences.pop()
    texts = (_plain_digits(sentence) for sentence in reversed(sentences))
    last = next((text for text in texts if _NUMBER.search(text)), "")
    if _NUMBER.fullmatch(bare := without_reasons(last)):
        return _whole_number(_NUMBER.match(bare))
    return _only_number(last, question)


def _is_a_remark(sentence: str) -> bool:
    text = plain(sentence)
    return not any(map(str.isdigit, text)) or text.startswith(_REMARKS) or text.endswith("?")


def last_number(cell: str) -> str | None:
    """The last number of a table's cell, unless it is part of an expression."""
    return _whole_number([None, *_NUMBER.finditer(_plain_digits(cell))][-1])


def is_number(text: str) -> bool:
    """Whether the text is one number and no more. It may be a price or a percentage."""
    digits = _plain_digits(text, keep_unit=True).removesuffix("%").strip()
    is_short = len(digits) <= _MAX_NUMBER_CHARS
    return is_short and " " not in text.strip("$% ") and bool(_NUMBER.fullmatch(digits))


def value_of(number: str) -> Fraction:
    """The value of what `number_in` or `last_number` found."""
    digits, _, denominator = number.removeprefix("-").replace(",", "").partition("/")
    whole, _, numerator = digits.rpartition(" ") if denominator else ("", "", digits)
    fraction = Fraction(numerator.replace(" ", "")) / int(denominator or 1)
    value = int(whole.replace(" ", "") or 0) + fraction
    return -value if number.startswith("-") else value


def is_mathematics(text: str) -> bool:
    """Whether the text is written as an expression, in LaTeX or as in `2x + 1`."""
    return len(text) <= _MAX_EXPRESSION_CHARS and bool(_MATHEMATICS.search(text))


def expression_in(reply: str) -> str:
    """What the reply states as its answer, or else the reply if it is one line, as `bare_value`."""
    stated = statements(reply) or ([] if "\n" in reply else [reply])
    text = re.split(r",? (?:because|since|which) |\. [A-Z]", stated[0])[0] if stated else ""
    return bare_value(text) if len(text) <= _MAX_EXPRESSION_CHARS else ""


def bare_value(text: str) -> str:
    """A number or an expression without its unit, currency, emphasis and LaTeX delimiters."""
    return _UNIT.sub("", _undecorated(text))


def _undecorated(text: str) -> str:
    text = text.translate(_SIGNS).replace("{,}", ",").replace("\\%", "%")
    return _NOT_PART_OF_A_VALUE.sub("", text).strip(DECORATION).removesuffix(".").strip()


def _plain_digits(text: str, *, keep_unit: bool = False) -> str:
    def as_ratio(found: re.Match[str]) -> str:
        whole, *parts = found.groups()
        return (f"{whole} " if whole else "") + "/".join(filter(None, parts))

    text = _undecorated(text) if keep_unit else bare_value(text)
    text = _TEXT_COMMAND.sub(r"\1", text).replace(" \\", "  \\")
    return " ".join(_LATEX_FRACTION.sub(as_ratio, text).split())


def _opening_number(statement: str) -> str | None:
    found = _NUMBER.match(statement)
    if found and not _ANOTHER_NUMBER.match(statement, found.end()):
        return _whole_number(found)
    return None


def _only_number(sentence: str, question: str) -> str | None:
    result = sentence.rpartition("=")[2]
    found = list(_NUMBER.finditer(result))
    if any(_ANOTHER_NUMBER.match(result, each.end()) for each in found):
        return None
    if len({each[0] for each in found}) > 1:
        given = set(_NUMBER.findall(_plain_digits(question)))
        found = [each for each in found if each[0] not in given]
    return _whole_number(found[-1]) if len({each[0] for each in found}) == 1 else None


def _whole_number(found: re.Match[str] | None) -> str | None:
    """The number, unless it is part of an expression."""
    if not found or len(found[0]) > _MAX_NUMBER_CHARS:
        return None
    before = found.string[max(found.start() - 20, 0) : found.start()].replace("\\approx", "")
    if _OPERATOR_BEFORE.search(before) or _OPERATOR_AFTER.match(found.string, found.end()):
        return None
    return found[0]
