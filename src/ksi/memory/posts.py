"""Stored forum posts."""

from ksi.memory.database import Table, encode
from ksi.memory.records import Post
from ksi.text.redaction import scrub_data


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

    def all(self) -> list[Post]:
        return self._where("TRUE")

    def _where(self, condition: str, *values: object) -> list[Post]:
        rows = self.query(f"SELECT body FROM posts WHERE experiment = ?1 AND {condition}", *values)
        posts = (Post.model_validate_json(body) for (body,) in rows)
        return sorted(posts, key=lambda p: (p.generation, p.forum != "task", p.round, p.id))
