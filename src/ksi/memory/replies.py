"""The replies to the knowledge calls of the generation under way."""

import json
from collections import defaultdict
from typing import Any

from ksi.memory.database import Database, Table, encode


class Replies(Table):
    """Only replies that an earlier process stored are handed out, and each of them once."""

    def __init__(self, database: Database, experiment_id: int) -> None:
        super().__init__(database, experiment_id)
        self._earlier: dict[str, list[str]] = defaultdict(list)
        sql = "SELECT request, body FROM replies WHERE experiment = ?1 ORDER BY rowid"
        for request, body in self.query(sql):
            self._earlier[request].append(body)

    def add(self, request: str, reply: dict[str, Any]) -> None:
        self.insert("replies", request=request, body=encode(reply))

    def take(self, request: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self._earlier.get(request, []).pop(0)))
        except IndexError:
            return None

    def clear(self) -> None:
        self._earlier.clear()
        self.query("DELETE FROM replies WHERE experiment = ?1")
