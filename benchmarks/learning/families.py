"""The families of tasks. A seed draws one family's rows, and the wording of prompt and feedback.

`DEVELOPMENT` families may guide changes to a learner. `SET_ASIDE` families are run only for the
final table. One whose logs have guided a change moves to `DEVELOPMENT`.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import ksi
from ksi.files.inputs import read_json, read_text
from ksi.tasks.table_reader import read_table

TRAINING_ROWS, HOLDOUT_ROWS = 16, 30
_FEEDBACK = (
    "The right answer is: {answer}",
    "Wrong. Expected {answer}",
    "Incorrect; it should have been {answer}",
    "Our reference has '{answer}' here.",
    "{answer} was expected.",
)
_UNEXPLAINED = (
    "Input: {text}\nReply with the output only.",
    "{text}\n\nGive the output for this, and nothing else.",
    "Process this, and reply with the result alone: {text}",
)


class Row(NamedTuple):
    text: str
    answer: str
    explanation: str = ""


@dataclass(frozen=True)
class Draw:
    """One seed's tasks. `told` states what there is to learn, and `tokens` is each arm's budget."""

    training: list[ksi.TaskSpec]
    holdouts: list[ksi.TaskSpec]
    told: str
    tokens: int = 30_000
    in_sandbox: bool = False


def _questions(
    random: Random,
    training: Sequence[Row],
    holdouts: Sequence[Row],
    prompts: Sequence[str],
    told: str,
) -> Draw:
    prompt, feedback = random.choice(prompts), random.choice(_FEEDBACK)

    def tasks(name: str, rows: Sequence[Row]) -> list[ksi.TaskSpec]:
        return [
            ksi.TaskSpec(
                id=f"{name}-{number}",
                prompt=prompt.format(text=row.text),
                metadata={
                    "answer_only": True,
                    "answer": row.answer,
                    "feedback": f"{feedback.format(answer=row.answer)}\n{row.explanation}".strip(),
                },
            )
            for number, row in enumerate(random.sample(rows, len(rows)), 1)
        ]

    return Draw(tasks("train", training), tasks("holdout", holdouts), told)


def _sampled(random: Random, rows: Sequence[Row], prompts: Sequence[str], told: str) -> Draw:
    distinct = list({row.text: row for row in rows}.values())
    drawn = random.sample(distinct, TRAINING_ROWS + HOLDOUT_ROWS)
    return _questions(random, drawn[:TRAINING_ROWS], drawn[TRAINING_ROWS:], prompts, told)


# Rules that the feedback states.

_GOODS = {
    "fruits": "apples pears lemons peaches mangoes plums bananas cherries figs limes",
    "tools": "hammers saws drills wrenches chisels screwdrivers shovels axes rakes files",
    "clothes": "shirts coats socks skirts jackets sweaters dresses scarves hats gloves",
    "vehicles": "cars trucks buses vans bicycles tractors scooters motorbikes taxis trams",
    "animals": "goats horses rabbits cows ducks pigs hens donkeys geese sheep",
}
_CITIES = (
    "Lima Oslo Rome Paris Cairo Tokyo Delhi Berlin Madrid Dublin Vienna Prague Lisbon Athens Seoul "
    "Sydney Boston Denver Dallas Miami London Milan Geneva Warsaw Quito Dakar Hanoi Perth Riga Bern"
)
_CODES = (
    "K7 B9 Q5 H8 M3",
    "AMBER COBALT IVORY OLIVE SLATE",
    "north delta echo maple tiger",
    "41 87 26 93 58",
)
_MARKS = {"-": "a hyphen", "/": "a slash"}
_TAG_PROMPTS = (
    "Shipment: {text}. What is its tag? Reply with the tag only.",
    "Give only the shipping tag for {text}.",
    "We are sending {text}. Which tag goes on the box? Answer with just the tag.",
)


def house_rules(random: Random, data: Path, codes: str) -> Draw:
    """Shipping tags: a format, and a code for each of 3 kinds of goods.

    No hold-out shares its goods or its city with a training row.
    """
    kinds = random.sample(sorted(_GOODS), 3)
    code_of = dict(zip(kinds, random.sample(codes.split(), 3), strict=True))
    mark, order = random.choice(sorted(_MARKS)), random.sample(["code", "city"], 2)
    form = f"A tag is the {order[0]}, {_MARKS[mark]}, then the {order[1]}."
    rules = {kind: f"All {kind} have the code {code}." for kind, code in code_of.items()}
    cities = iter(random.sample(_CITIES.split(), 30))
    training, holdouts = [], []
    for kind in kinds:
        for number, goods in enumerate(random.sample(_GOODS[kind].split(), 10)):
            city = next(cities)
            tag = mark.join({"code": code_of[kind], "city": city}[part] for part in order)
            row = Row(f"{goods} ({kind}) to {city}", tag, f"{form} {rules[kind]}")
            (training if number < 4 else holdouts).append(row)
    told = " ".join([form, *rules.values(), f"Example: {training[0].answer}"])
    return _questions(random, training, holdouts, _TAG_PROMPTS, told)


_SCAN_RULES = {
    "left": "'X left' is I_TURN_LEFT, then X.",
    "right": "'X right' is I_TURN_RIGHT, then X.",
    "twice": "'X twice' is X two times.",
    "thrice": "'X thrice' is X three times.",
    "and": "'X and Y' is X, then Y.",
    "after": "'X after Y' is Y, then X.",
}
_SCAN_VERBS = "The verbs are I_WALK, I_RUN, I_JUMP and I_LOOK, with spaces between actions."
_SCAN_PROMPTS = (
    "Command: {text}\nReply with the robot's actions only.",
    "Translate '{text}' for our robot. Give nothing but the actions.",
)


def robot_commands(random: Random, data: Path) -> Draw:
    """SCAN's commands of at most five actions, without `turn`, `around` and `opposite`."""
    rows = []
    for line in read_text(data / "SCAN/tasks.txt").splitlines():
        command, actions = line.removeprefix("IN: ").split(" OUT: ")
        words = command.split()
        if len(actions.split()) <= 5 and not {"turn", "around", "opposite"} & set(words):
            rules = [rule for word, rule in _SCAN_RULES.items() if word in words]
            rows.append(Row(command, actions, " ".join([_SCAN_VERBS, *rules])))
    return _sampled(random, rows, _SCAN_PROMPTS, " ".join([_SCAN_VERBS, *_SCAN_RULES.values()]))


_NUMBERS = ("zero", "one", "two", "three", "four", "five")
_RATING_PROMPTS = (
    "Review: {text}\nReply with its entry for our ratings file, and nothing else.",
    "Encode this rating in our format. Give only the result.\n{text}",
)


def ratings(random: Random, data: Path) -> Draw:
    """Snips's ratings of books, to be written as a letter for the unit and a digit."""
    letters = dict(zip(("stars", "points"), random.sample("BDKMRTVX", 2), strict=True))
    form = "An entry is a letter and then the rating as one digit, with no space."
    rules = {unit: f"Ratings in {unit} have the letter {each}." for unit, each in letters.items()}
    rows = []
    for text, slots in _requests(data, "RateBook"):
        for unit, value in zip(slots["rating_unit"], slots["rating_value"], strict=False):
            digit = _NUMBERS.index(value) if value in _NUMBERS else value
            rows.append(Row(text, f"{letters[unit]}{digit}", f"{form} {rules[unit]}"))
    return _sampled(random, rows, _RATING_PROMPTS, " ".join([form, *rules.values()]))


# Rules that must be induced from right answers.


def induced(random: Random, data: Path, name: str, told: str) -> Draw:
    examples = read_json(data / f"instruction-induction/data/raw/induce/{name}.json")["examples"]
    rows = [Row(each["input"], each["output"]) for each in examples.values()]
    return _sampled(random, rows, _UNEXPLAINED, told)


def animals(random: Random, data: Path) -> Draw:
    """The data gives the animals in any order. Here they keep the order of the input."""
    path = data / "instruction-induction/data/raw/induce/taxonomy_animal.json"
    rows = [
        Row(each["input"], ", ".join(e for e in each["words"] if e in each["category_items"]))
        for each in read_json(path)["examples"].values()
    ]
    told = "List only the animals, in the order given, on one line with commas."
    return _sampled(random, rows, _UNEXPLAINED, told)


def disfluency(random: Random, data: Path) -> Draw:
    pairs = read_json(data / "Disfl-QA/dev.json").values()
    rows = [Row(each["disfluent"], each["original"]) for each in pairs]
    told = (
        "The speaker corrects themselves. Do not answer the question. Write it as they meant it, "
        "without the words that they took back and without the words of correction."
    )
    return _sampled(random, rows, _UNEXPLAINED, told)


# Extraction.

_SLOT_PROMPTS = (
    "Request: {text}\nWhat goes into the form's field? Reply with the value only.",
    "Fill in our field for this request, and write nothing else.\n{text}",
)


def _requests(data: Path, intent: str) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """Snips's requests with this intent, each with the values of its slots."""
    folder = data / "nlu-benchmark/2017-06-custom-intent-engines" / intent
    for request in json.loads((folder / f"train_{intent}.json").read_bytes())[intent]:
        slots = defaultdict(list)
        for part in request["data"]:
            slots[part.get("entity")].append(part["text"].strip())
        yield "".join(part["text"] for part in request["data"]), slots


def slot(random: Random, data: Path, intent: str, entity: str, told: str) -> Draw:
    requests = _requests(data, intent)
    rows = [Row(text, slots[entity][0]) for text, slots in requests if len(slots[entity]) == 1]
    return _sampled(random, rows, _SLOT_PROMPTS, told)


# Procedures.

_PROBLEM_PROMPTS = (
    "{text}\nPut the bare answer on the last line.",
    "{text}\nThe last line of your reply must be the answer alone.",
)


def hard_problems(random: Random, data: Path, name: str, most_chars: int, told: str) -> Draw:
    examples = read_json(data / f"BIG-Bench-Hard/bbh/{name}.json")["examples"]
    rows = [Row(e["input"], e["target"]) for e in examples if len(e["input"]) <= most_chars]
    return _sampled(random, rows, _PROBLEM_PROMPTS, told)


# Classification among many labels.

_ROUTING_PROMPTS = (
    "Which queue gets this message? Reply with the queue's name.\n{text}",
    "Message: {text}\nGive its label, and nothing else.",
    'A customer wrote "{text}". Name the category only.',
)


def _labelled(random: Random, training: list[Row], holdouts: list[Row], classes: int) -> Draw:
    """Two training rows and four hold-outs of each class."""
    labels = sorted(random.sample(sorted({row.answer for row in training}), classes))

    def some(rows: list[Row], count: int) -> list[Row]:
        by_label = defaultdict(list)
        for row in rows:
            by_label[row.answer].append(row)
        return [row for label in labels for row in random.sample(by_label[label], count)]

    told = f"Reply with the one of these that fits best: {', '.join(labels)}."
    return _questions(random, some(training, 2), some(holdouts, 4), _ROUTING_PROMPTS, told)


def routing(random: Random, data: Path) -> Draw:
    training, holdouts = (
        [Row(each.data["text"], each.data["category"]) for each in read_table(path, ["text"]).rows]
        for path in (data / "banking77/train.csv", data / "banking77/test.csv")
    )
    return _labelled(random, training, holdouts, 6)


def intents(random: Random, data: Path) -> Draw:
    parts = read_json(data / "oos-eval/data/data_small.json")
    training, holdouts = ([Row(*each) for each in parts[name]] for name in ("train", "test"))
    return _labelled(random, training, holdouts, 12)


def home_requests(random: Random, data: Path) -> Draw:
    """HWU64 has a file for each label. Its first fold's training rows are split in two."""
    rows = {
        each.data["answer_from_user"]: path.stem
        for path in sorted(data.glob("NLU-Evaluation-Data/**/KFold_1/trainset/*.csv"))
        for each in read_table(path, ["answer_from_user"]).rows
    }
    labelled = [Row(*each) for each in rows.items()]
    return _labelled(random, labelled[::2], labelled[1::2], 10)


# Tools in a sandbox.

_NOTES = ("parser", "login page", "exporter", "cache", "scheduler", "search box", "installer")


def release_notes(random: Random, data: Path) -> Draw:
    """A project has its own place for release notes, which only a failed check reveals."""
    folder = random.choice(("changes", "news", "notes.d", "unreleased"))
    ending = random.choice(("txt", "md", "note"))
    rule = f"Each release note is a file {folder}/TICKET.{ending}, where TICKET is the number."
    prompt = random.choice(
        (
            "Add this release note for ticket {ticket} to the project: {note}",
            "Record the note '{note}' for ticket {ticket}, for the next release.",
        )
    )

    def task(name: str, ticket: int) -> ksi.TaskSpec:
        note = f"Fixed the {random.choice(_NOTES)}"
        check = f"grep -qs '{note}' {folder}/{ticket}.{ending} || {{ echo '{rule}'; exit 1; }}"
        metadata = {"eval_command": check}
        return ksi.TaskSpec(
            f"{name}-{ticket}", "", prompt.format(ticket=ticket, note=note), metadata
        )

    tickets = random.sample(range(100, 1000), 18)
    return Draw(
        [task("train", ticket) for ticket in tickets[:6]],
        [task("holdout", ticket) for ticket in tickets[6:]],
        f"{rule} Create the folder first.",
        tokens=200_000,
        in_sandbox=True,
    )


Family = Callable[[Random, Path], Draw]

DEVELOPMENT: dict[str, Family] = {
    "house_rules": lambda random, data: house_rules(random, data, random.choice(_CODES)),
    "passive": partial(
        induced, name="active_to_passive", told="Write the sentence in the passive voice."
    ),
    "larger_animal": partial(induced, name="larger_animal", told="Name the larger animal."),
    "disfluency": disfluency,
    "weather_time": partial(
        slot,
        intent="GetWeather",
        entity="timeRange",
        told="The field is the time that is asked about, in the request's own words.",
    ),
    "object_counting": partial(
        hard_problems,
        name="object_counting",
        most_chars=200,
        told="First list each item that counts with its number, and keep a running total. "
        "Then write the total in digits, alone on the last line.",
    ),
    "routing": routing,
    "robot_commands": robot_commands,
    "negation": partial(
        induced, name="negation", told="Negate the sentence, and change nothing else."
    ),
    "first_letter": partial(
        induced,
        name="orthography_starts_with",
        told="Write the words of the sentence that start with the letter in brackets.",
    ),
    "playlist": partial(
        slot,
        intent="AddToPlaylist",
        entity="playlist",
        told="The field is the playlist's name, in the request's own words.",
    ),
    "word_sorting": partial(
        hard_problems,
        name="word_sorting",
        most_chars=110,
        told="First write each word's first letters, and order those. On the last line write "
        "the sorted words, separated by spaces, with no commas or numbers.",
    ),
    "intents": intents,
}
SET_ASIDE: dict[str, Family] = {
    "ratings": ratings,
    "antonyms": partial(induced, name="antonyms", told="Write the word's opposite."),
    "animals": animals,
    "film": partial(
        slot,
        intent="SearchScreeningEvent",
        entity="movie_name",
        told="The field is the film's title, in the request's own words.",
    ),
    "liars": partial(
        hard_problems,
        name="web_of_lies",
        most_chars=220,
        told="Go through the people in order, and write in one short line whether each tells the "
        "truth: those who say something true do. Then write Yes or No alone on the last line.",
    ),
    "home_requests": home_requests,
    "release_notes": release_notes,
}
CODES: dict[str, Family] = {
    f"house_rules_{codes.split()[0]}": partial(house_rules, codes=codes) for codes in _CODES
}
FAMILIES = DEVELOPMENT | SET_ASIDE | CODES


def draw(family: str, seed: int, data: Path) -> Draw:
    return FAMILIES[family](Random(f"{family} {seed}"), data)


class LastLine:
    """Passes a reply whose last line is the answer, apart from case and the marks around it.

    A label before a colon is dropped, as in "Answer: 15". Every arm is graded so.
    """

    def evaluate(self, *, task: ksi.TaskSpec, model_output: str, **kwargs: object) -> dict:
        lines = [line for line in model_output.splitlines() if _bare(line)] or [""]
        readings = {_bare(lines[-1]), _bare(lines[-1].partition(":")[2])}
        if _bare(task.metadata["answer"]) in readings:
            return {"native_score": 1.0}
        return {"native_score": 0.0, "feedback": task.metadata["feedback"]}


def _bare(text: str) -> str:
    return " ".join(text.casefold().split()).strip(" \"'`*.?-")
