"""The shapes of the replies that knowledge calls ask for."""

import json
from functools import cache, partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from ksi.memory.records import Confidence, LessonKind
from ksi.text import clip, well_formed

_FIELD_CHARS = 700
_COMPACT_FIELD_CHARS = 100


def _is_listed(listing: str, number: int, info: ValidationInfo) -> int:
    count = (info.context or {})[listing]
    if not 1 <= number <= count:
        raise ValueError(f"there is no number {number} among the {count} {listing}")
    return number


def _cites(listing: str) -> Any:
    return Field(json_schema_extra={"cites": listing})


def _tidy(text: Any) -> Any:
    if text is None:
        return ""
    return clip(well_formed(text).strip(), _FIELD_CHARS) if isinstance(text, str) else text


Text = Annotated[str, BeforeValidator(_tidy)]
Claim = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_tidy)]
ExcerptNumber = Annotated[int, _cites("excerpts"), AfterValidator(partial(_is_listed, "excerpts"))]
PeerNumber = Annotated[int, _cites("peers"), AfterValidator(partial(_is_listed, "peers"))]
LessonNumber = Annotated[int, _cites("lessons"), AfterValidator(partial(_is_listed, "lessons"))]
Citations = Annotated[list[ExcerptNumber], Field(min_length=1)]


class TaskPost(BaseModel):
    evidence: Citations
    assumption: Claim
    next_change: Claim
    prediction: Claim
    confidence: Confidence


class CrossTaskPost(BaseModel):
    evidence: Citations
    subject: Claim
    claim: Claim
    helps_when: Claim
    confidence: Confidence


class CrossTaskAnswer(CrossTaskPost):
    reply_to: PeerNumber
    stance: Literal["agree", "disagree", "synthesize"]


class ProposedOperation(BaseModel):
    op: Literal["add", "revise", "merge", "retire"]
    lessons: list[LessonNumber] = []
    evidence: list[ExcerptNumber] = []
    kind: LessonKind = "transferable_insights"
    text: Claim
    applies_when: Text = ""
    does_not_apply_when: Text = ""
    confidence: Confidence = "medium"

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.op == "add" and not self.evidence:
            raise ValueError("add needs at least one excerpt number in evidence")
        if self.op == "revise" and len(set(self.lessons)) != 1:
            raise ValueError("revise needs exactly one number in lessons")
        if self.op == "merge" and len(set(self.lessons)) < 2:
            raise ValueError("merge needs two or more numbers in lessons")
        if self.op == "retire" and not self.lessons:
            raise ValueError("retire needs a number in lessons")
        return self


class Distillation(BaseModel):
    operations: list[ProposedOperation]


class QuotedLesson(BaseModel):
    """A small model's whole distillation: what one quotation shows."""

    text: Claim


class Choice(BaseModel):
    lessons: list[LessonNumber]


def json_schema_of(
    reply: type[BaseModel], counts: dict[str, int], *, compact: bool
) -> dict[str, Any]:
    """For a small model, the schema itself keeps texts short and citations real.

    Other models get the same schema every time, which providers cache.
    """

    def adapt(node: Any) -> None:
        if isinstance(node, list):
            for item in node:
                adapt(item)
        elif isinstance(node, dict):
            listing = node.pop("cites", None)
            if compact:
                node.update(_limits(node, counts.get(listing, 0)))
            adapt(list(node.values()))

    schema = json.loads(_schema_text(reply))
    adapt(schema)
    return {"name": reply.__name__, "schema": schema}


@cache
def _schema_text(reply: type[BaseModel]) -> str:
    """Pydantic is slow to make a schema. As text, it gives each caller a copy to change."""
    return json.dumps(reply.model_json_schema())


def _limits(node: dict[str, Any], count: int) -> dict[str, Any]:
    if count:
        return {"enum": list(range(1, count + 1))}
    if node.get("type") == "array":
        return {"maxItems": 3}
    if node.get("type") == "string" and "enum" not in node:
        return {"maxLength": _COMPACT_FIELD_CHARS}
    return {}
