"""The families of tasks. A seed draws a few training rows and hold-outs of one family."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from ksi.errors import InputError
from ksi.tasks.table_reader import read_table


class Row(NamedTuple):
    text: str
    answer: str
    explanation: str = ""


@dataclass(frozen=True)
class Draw:
    """`template` is the prompt around `{text}`. `told` states what there is to learn."""

    training: list[Row]
    holdouts: list[Row]
    template: str
    told: str


def routing(seed: int, data: Path | None) -> Draw:
    """6 classes of Banking77, each with 2 training and 4 hold-out messages."""
    if data is None:
        raise InputError("routing needs --data, the folder of Banking77's train.csv and test.csv")
    random = Random(f"routing {seed}")
    training, holdouts = _by_class(data / "train.csv"), _by_class(data / "test.csv")
    classes = random.sample(sorted(training), 6)

    def draw(rows: dict[str, list[Row]], count: int) -> list[Row]:
        drawn = [row for name in classes for row in random.sample(rows[name], count)]
        return random.sample(drawn, len(drawn))

    return Draw(
        draw(training, 2),
        draw(holdouts, 4),
        template="Which queue gets this message? Reply with the queue's name.\n{text}",
        told=f"The queues are: {', '.join(sorted(classes))}.",
    )


def _by_class(path: Path) -> dict[str, list[Row]]:
    table = read_table(path, ["text", "category"])
    if not {"text", "category"} <= set(table.columns):
        raise table.missing("the columns 'text' and 'category'")
    rows = defaultdict(list)
    for record in table.rows:
        rows[record.data["category"]].append(Row(record.data["text"], record.data["category"]))
    return rows


_GOODS = {
    "fruits": "apples pears lemons peaches mangoes plums bananas cherries",
    "tools": "hammers saws drills wrenches chisels screwdrivers shovels axes",
    "clothes": "shirts coats socks skirts jackets sweaters dresses scarves",
    "vehicles": "cars trucks buses vans bicycles tractors scooters motorbikes",
    "animals": "goats horses rabbits cows ducks pigs hens donkeys",
}
_CITIES = (
    "Lima Oslo Rome Paris Cairo Tokyo Delhi Berlin Madrid Dublin Vienna Prague Lisbon Athens "
    "Seoul Sydney Boston Denver Dallas Miami London Milan Geneva Warsaw"
)
_MARKS = {"-": "a hyphen", "/": "a slash"}
_TRAINING_GOODS, _HOLDOUT_GOODS = 3, 4


def rules(seed: int, data: Path | None) -> Draw:
    """Shipping tags under house rules: a format, and a code for each of 3 kinds of goods.

    A row names its kind: small models that must work that out fail even when told the rules.
    The feedback on a row gives the format and that row's code. No hold-out shares its goods or
    its city with a training row, so no training answer is right for any hold-out.
    """
    random = Random(f"rules {seed}")
    kinds = random.sample(sorted(_GOODS), 3)
    letters, digits = random.sample("BDGHJKMQRVWXZ", 3), random.sample("23456789", 3)
    codes = {
        kind: letter + digit for kind, letter, digit in zip(kinds, letters, digits, strict=True)
    }
    mark = random.choice(sorted(_MARKS))
    order = random.sample(["code", "city"], 2)
    format_rule = f"A tag is the {order[0]}, {_MARKS[mark]}, then the {order[1]}."
    code_rules = {kind: f"All {kind} have the code {code}." for kind, code in codes.items()}
    per_kind = _TRAINING_GOODS + _HOLDOUT_GOODS
    cities = iter(random.sample(_CITIES.split(), per_kind * len(kinds)))
    training, holdouts = [], []
    for kind in kinds:
        for number, goods in enumerate(random.sample(_GOODS[kind].split(), per_kind)):
            city = next(cities)
            tag = mark.join({"code": codes[kind], "city": city}[part] for part in order)
            row = Row(f"{goods} ({kind}) to {city}", tag, f"{format_rule} {code_rules[kind]}")
            (training if number < _TRAINING_GOODS else holdouts).append(row)
    return Draw(
        random.sample(training, len(training)),
        random.sample(holdouts, len(holdouts)),
        template="Shipment: {text}. What is its tag? Reply with the tag only.",
        told=" ".join([format_rule, *code_rules.values(), f"Example: {training[0].answer}"]),
    )


FAMILIES = {"routing": routing, "rules": rules}
