"""The demo's tables and questions. The seed adds a secret suffix to each name here."""

from typing import NamedTuple

SOURCE = "sql_demo"


class Table(NamedTuple):
    """A table of three columns: a unique label, one of a few groups, and a number."""

    topic: str
    name: str
    columns: tuple[str, str, str]
    groups: tuple[str, ...]


class Question(NamedTuple):
    text: str
    query: str
    holdout: bool = True


# A small model writes a word of the question where it can pass for a name, so the stems differ.
QUESTIONS = {
    Table("ships", "fleet", ("name", "port", "length_m"), ("Oslo", "Lima", "Cork", "Riga")): (
        Question("Count the ships.", "SELECT COUNT(*) FROM {fleet}", holdout=False),
        Question("List the name of every ship.", "SELECT {name} FROM {fleet}", holdout=False),
        Question("What is the average length of the ships?", "SELECT AVG({length_m}) FROM {fleet}"),
        Question("What is the maximum length of the ships?", "SELECT MAX({length_m}) FROM {fleet}"),
        Question(
            "Show all columns of the ships with port 'Oslo'.",
            "SELECT * FROM {fleet} WHERE {port} = 'Oslo'",
        ),
        Question(
            "How many ships have a length greater than 300?",
            "SELECT COUNT(*) FROM {fleet} WHERE {length_m} > 300",
        ),
    ),
    Table(
        "books",
        "catalog",
        ("title", "genre", "price_usd"),
        ("poetry", "crime", "travel", "history"),
    ): (
        Question("List the title of every book.", "SELECT {title} FROM {catalog}", holdout=False),
        Question("Count the books.", "SELECT COUNT(*) FROM {catalog}", holdout=False),
        Question(
            "What is the minimum price of the books?", "SELECT MIN({price_usd}) FROM {catalog}"
        ),
        Question(
            "What is the average price of the books?", "SELECT AVG({price_usd}) FROM {catalog}"
        ),
        Question(
            "How many books have the genre 'poetry'?",
            "SELECT COUNT(*) FROM {catalog} WHERE {genre} = 'poetry'",
        ),
        Question(
            "Show all columns of the books with price less than 200.",
            "SELECT * FROM {catalog} WHERE {price_usd} < 200",
        ),
    ),
    Table(
        "robots", "inventory", ("model", "color", "weight_kg"), ("red", "green", "blue", "white")
    ): (
        Question(
            "List the model of every robot.", "SELECT {model} FROM {inventory}", holdout=False
        ),
        Question("Count the robots.", "SELECT COUNT(*) FROM {inventory}", holdout=False),
        Question(
            "What is the average weight of the robots?", "SELECT AVG({weight_kg}) FROM {inventory}"
        ),
        Question(
            "What is the maximum weight of the robots?", "SELECT MAX({weight_kg}) FROM {inventory}"
        ),
        Question(
            "How many robots have a weight greater than 400?",
            "SELECT COUNT(*) FROM {inventory} WHERE {weight_kg} > 400",
        ),
        Question(
            "Show all columns of the robots with color 'red'.",
            "SELECT * FROM {inventory} WHERE {color} = 'red'",
        ),
    ),
}

BY_ID = {
    f"{table.topic}-{number}": (table, question)
    for table, questions in QUESTIONS.items()
    for number, question in enumerate(questions, 1)
}
HOLDOUT_IDS = tuple(task_id for task_id, (_, question) in BY_ID.items() if question.holdout)
