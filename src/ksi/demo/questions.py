"""The demo's tables and questions. The seed turns each plain name here into a secret one."""

from typing import NamedTuple

SOURCE = "sql_demo"


class Table(NamedTuple):
    """A table of three columns: a unique label, one of a few groups, and a number."""

    name: str
    columns: tuple[str, str, str]
    groups: tuple[str, ...]


class Question(NamedTuple):
    text: str
    query: str
    holdout: bool = True


QUESTIONS = {
    Table("ships", ("name", "port", "length"), ("Oslo", "Lima", "Cork", "Riga")): (
        Question("How many ships are there?", "SELECT COUNT(*) FROM {ships}", holdout=False),
        Question("List the name of every ship.", "SELECT {name} FROM {ships}", holdout=False),
        Question("What is the average length of the ships?", "SELECT AVG({length}) FROM {ships}"),
        Question("What is the maximum length of the ships?", "SELECT MAX({length}) FROM {ships}"),
        Question(
            "List the name of the ships with port 'Oslo'.",
            "SELECT {name} FROM {ships} WHERE {port} = 'Oslo'",
        ),
        Question(
            "Count the ships with length greater than 300.",
            "SELECT COUNT(*) FROM {ships} WHERE {length} > 300",
        ),
    ),
    Table("books", ("title", "genre", "price"), ("poetry", "crime", "travel", "history")): (
        Question("List the title of every book.", "SELECT {title} FROM {books}", holdout=False),
        Question(
            "What is the maximum price of the books?",
            "SELECT MAX({price}) FROM {books}",
            holdout=False,
        ),
        Question("What is the minimum price of the books?", "SELECT MIN({price}) FROM {books}"),
        Question("What is the sum of the price of all books?", "SELECT SUM({price}) FROM {books}"),
        Question(
            "Count the books with genre 'poetry'.",
            "SELECT COUNT(*) FROM {books} WHERE {genre} = 'poetry'",
        ),
        Question(
            "List the title of the books with price less than 200.",
            "SELECT {title} FROM {books} WHERE {price} < 200",
        ),
    ),
    Table("robots", ("model", "color", "weight"), ("red", "green", "blue", "white")): (
        Question("List the model of every robot.", "SELECT {model} FROM {robots}", holdout=False),
        Question(
            "What is the minimum weight of the robots?",
            "SELECT MIN({weight}) FROM {robots}",
            holdout=False,
        ),
        Question("What is the average weight of the robots?", "SELECT AVG({weight}) FROM {robots}"),
        Question(
            "List the distinct colors of the robots.", "SELECT DISTINCT {color} FROM {robots}"
        ),
        Question(
            "List the model of the robots with weight greater than 400.",
            "SELECT {model} FROM {robots} WHERE {weight} > 400",
        ),
        Question(
            "What is the maximum weight of the robots with color 'red'?",
            "SELECT MAX({weight}) FROM {robots} WHERE {color} = 'red'",
        ),
    ),
}

BY_ID = {
    f"{table.name}-{number}": (table, question)
    for table, questions in QUESTIONS.items()
    for number, question in enumerate(questions, 1)
}
HOLDOUT_IDS = tuple(task_id for task_id, (_, question) in BY_ID.items() if question.holdout)
