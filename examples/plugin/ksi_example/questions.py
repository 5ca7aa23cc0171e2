"""A task source: a CSV file with the columns id, question and answer."""

import csv

from ksi import TaskSpec


def load_questions(tasks_path):
    with tasks_path.open(newline="", encoding="utf-8-sig") as file:
        return [
            TaskSpec(
                id=row["id"],
                prompt=f"{row['question']}\nEnd your reply with the number.",
                metadata={"answer": float(row["answer"])},
            )
            for row in csv.DictReader(file)
        ]
