"""Stored lessons, with every version and who was shown which, and the forum posts behind them."""

import json
from collections import defaultdict
from collections.abc import Iterable

from ksi.memory.database import Table, encode
from ksi.memory.records import Credit, Lesson, Post
from ksi.text.redaction import scrub_data

_PRESENT = 2**62
# `visible` is null for whatever the gate dropped: hold-outs, and unscored attempts.
_CREDIT = """
    WITH outcomes AS (
        SELECT generation, task_id, json_extract(visible, '$.solved') AS solved,
            score > max(score) OVER (
                PARTITION BY task_id ORDER BY generation
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS better
        FROM grades
        WHERE experiment = ?1 AND generation <= ?2 AND visible IS NOT NULL AND EXISTS (
            SELECT 1 FROM steps WHERE experiment = ?1 AND key = 'generation/' || generation
        )
    )
    SELECT lesson_id, count(*), total(solved), total(better AND NOT solved)
    FROM outcomes JOIN shown USING (generation, task_id) WHERE experiment = ?1 GROUP BY 1
"""


class Lessons(Table):
    def commit(self, change_key: str, versions: Iterable[Lesson]) -> list[Lesson]:
        """Store versions together, unless this key has some already. Return the key's versions."""
        with self.database.transaction():
            if stored := self._where("change_key = ?2", change_key):
                return stored
            for lesson in versions:
                self.insert(
                    "lesson_versions",
                    lesson_id=lesson.id,
                    generation=lesson.generation,
                    change_key=change_key,
                    body=encode(scrub_data(lesson.model_dump())),
                )
            return self._where("change_key = ?2", change_key)

    def latest(self, through_generation: int = _PRESENT) -> dict[str, Lesson]:
        """Each lesson, retired ones too, as it stood at the end of a generation."""
        return {each.id: each for each in self._where("generation <= ?2", through_generation)}

    def active(self, through_generation: int = _PRESENT) -> list[Lesson]:
        return [each for each in self.latest(through_generation).values() if each.active]

    def active_before_edits(self, generation: int) -> list[Lesson]:
        """As `active`, but without the changes that the user made after that generation."""
        unedited = "generation < ?2 OR generation = ?2 AND change_key NOT GLOB 'user/*'"
        latest = {each.id: each for each in self._where(f"({unedited})", generation)}
        return [each for each in latest.values() if each.active]

    def history(self, lesson_id: str) -> list[Lesson]:
        return self._where("lesson_id = ?2", lesson_id)

    def histories(self) -> dict[str, list[Lesson]]:
        """Every lesson's `history`, in one query."""
        found = defaultdict(list)
        for version in self._where("TRUE"):
            found[version.id].append(version)
        return dict(found)

    def mark_shown(self, generation: int, task_id: str, lesson_ids: Iterable[str]) -> None:
        sql = "INSERT OR IGNORE INTO shown SELECT ?1, ?2, ?3, value FROM json_each(?4)"
        self.query(sql, generation, task_id, json.dumps(list(lesson_ids)))

    def forget_shown(self, generation: int, task_id: str) -> None:
        sql = "DELETE FROM shown WHERE experiment = ?1 AND generation = ?2 AND task_id = ?3"
        self.query(sql, generation, task_id)

    def shown(self) -> dict[tuple[int, str], list[str]]:
        """The ids of the lessons that each attempt was shown, by its generation and task."""
        found = defaultdict(list)
        sql = "SELECT generation, task_id, lesson_id FROM shown WHERE experiment = ?1"
        for generation, task_id, lesson_id in self.query(sql):
            found[generation, task_id].append(lesson_id)
        return dict(found)

    def credit(self, through_generation: int = _PRESENT) -> dict[str, Credit]:
        """By lesson id, over finished generations. A lesson that has none is left out."""
        return {
            lesson_id: Credit(shown=shown, solved=solved, improved=improved)
            for lesson_id, shown, solved, improved in self.query(_CREDIT, through_generation)
        }

    def _where(self, condition: str, *values: object) -> list[Lesson]:
        sql = f"SELECT body FROM lesson_versions WHERE experiment = ?1 AND {condition}"
        rows = self.query(f"{sql} ORDER BY sequence", *values)
        return [Lesson.model_validate_json(body) for (body,) in rows]


class Posts(Table):
    def add(self, post: Post) -> None:
        body = encode(scrub_data(post.model_dump()))
        self.insert(
            "posts", id=post.id, generation=post.generation, task_id=post.task_id, body=body
        )

    def get(self, post_id: str) -> Post | None:
        found = self._where("id = ?2", post_id)
        return found[0] if found else None

    def before(self, generation: int, task_id: str | None = None) -> list[Post]:
        """The posts of earlier generations, oldest first."""
        if task_id is None:
            return self._where("generation < ?2", generation)
        return self._where("generation < ?2 AND task_id = ?3", generation, task_id)

    def count(self) -> int:
        ((count,),) = self.query("SELECT count(*) FROM posts WHERE experiment = ?1")
        return int(count)

    def all(self) -> list[Post]:
        return self._where("TRUE")

    def _where(self, condition: str, *values: object) -> list[Post]:
        rows = self.query(f"SELECT body FROM posts WHERE experiment = ?1 AND {condition}", *values)
        posts = (Post.model_validate_json(body) for (body,) in rows)
        return sorted(posts, key=lambda p: (p.generation, p.forum != "task", p.round, p.id))
