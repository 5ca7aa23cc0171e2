"""An observer: appends each attempt's score to a CSV file, as soon as it is known."""

import csv
from pathlib import Path


class ScoreLog:
    def __init__(self, path):
        self.path = Path(path)

    def on_task_trace(self, trace):
        with self.path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow([trace.generation, trace.task_id, trace.native_score])
