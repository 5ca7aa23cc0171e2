"""The shapes of the replies that knowledge calls ask for."""

import json
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from ksi.memory.records import LESSON_KINDS, Confidence, LessonKind
from ksi.text import clip, well_formed

_FIELD_CHARS = 700


def _is_listed(listing: str, number: int, info: ValidationInfo) -> int:
    count = (info.context or {})[listing]
    if not 1 <= number <= count:
        raise ValueError(f"there is no number {number} among the {count} {listing}")
    return number


def _cites(listing: str) -> Any:
    return Field(json_schema_extra={"cites": listing})


def _usable_items(items: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """A bad item does not cost the good ones beside it. With no good one, the error stands."""
    items = items if isinstance(items, list) else [] if items is None else [items]
    usable = []
    for item in items:
        with suppress(ValidationError):
            usable += validate([item])
    return usable or validate(items)


def _lower_case(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


def _kind_or_default(kind: Any) -> Any:
    return _lower_case(kind) if _lower_case(kind) in LESSON_KINDS else LESSON_KINDS[0]


def _tidy(text: Any) -> Any:
    if text is None:
        return ""
    return clip(well_formed(text).strip(), _FIELD_CHARS) if isinstance(text, str) else text


_FORGIVING, _ANY_CASE = WrapValidator(_usable_items), BeforeValidator(_lower_case)
Text = Annotated[str, BeforeValidator(_tidy)]
Claim = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_tidy)]
ExcerptNumber = Annotated[int, _cites("excerpts"), AfterValidator(partial(_is_listed, "excerpts"))]
PeerNumber = Annotated[int, _cites("peers"), AfterValidator(partial(_is_listed, "peers"))]
LessonNumber = Annotated[int, _cites("lessons"), AfterValidator(partial(_is_listed, "lessons"))]
Citations = Annotated[list[ExcerptNumber], _FORGIVING]
LessonNumbers = Annotated[list[LessonNumber], _FORGIVING]


class TaskPost(BaseModel):
    evidence: Citations
    assumption: Claim
    next_change: Claim
    prediction: Claim
    confidence: Annotated[Confidence, _ANY_CASE]


class CrossTaskPost(BaseModel):
    evidence: Citations
    subject: Claim
    claim: Claim
    helps_when: Claim
    confidence: Annotated[Confidence, _ANY_CASE]


class CrossTaskAnswer(CrossTaskPost):
    reply_to: PeerNumber
    stance: Annotated[Literal["agree", "disagree", "synthesize"], _ANY_CASE]


class ProposedOperation(BaseModel):
    # A model leaves out what the schema lets it. A reply without these is still read.
    model_config = ConfigDict(json_schema_extra={"required": ["op", "text", "example", "evidence"]})

    op: Annotated[Literal["add", "revise", "merge", "retire"], _ANY_CASE]
    lessons: LessonNumbers = []
    text: Claim
    example: Text = ""
    evidence: Citations = []
    applies_when: Text = ""
    does_not_apply_when: Text = ""
    kind: Annotated[LessonKind, BeforeValidator(_kind_or_default)] = "transferable_insights"
    confidence: Annotated[Confidence, _ANY_CASE] = "medium"

    @model_validator(mode="before")
    @classmethod
    def _without_needless_targets(cls, given: Any, info: ValidationInfo) -> Any:
        """An addition changes no lesson, and neither can anything while there is none."""
        if not isinstance(given, dict):
            return given
        needless = _lower_case(given.get("op")) == "add" or not (info.context or {})["lessons"]
        return given | {"lessons": []} if needless else given

    @model_validator(mode="after")
    def _named_for_what_it_does(self) -> Self:
        targets = len(set(self.lessons))
        if self.op != "retire":
            self.op = "add" if not targets else "revise" if targets == 1 else "merge"
        elif not targets:
            raise ValueError("retire needs a number in lessons")
        return self


class Distillation(BaseModel):
    operations: Annotated[list[ProposedOperation], _FORGIVING]


class Duplicates(BaseModel):
    groups: Annotated[list[LessonNumbers], _FORGIVING]


class QuotedLesson(BaseModel):
    """A small model's whole distillation: what one quotation shows."""

    text: Claim


def json_schema_of(
    reply: type[BaseModel], counts: dict[str, int], field_chars: int | None
) -> dict[str, Any]:
    """With `field_chars`, the schema itself keeps texts short and citations real.

    Without, it is the same every time, which providers cache.
    """

    def adapt(node: Any) -> None:
        if isinstance(node, list):
            for item in node:
                adapt(item)
        elif isinstance(node, dict):
            listing = node.pop("cites", None)
            if field_chars:
                node.update(_limits(node, counts.get(listing, 0), field_chars))
            adapt(list(node.values()))

    schema = json.loads(_schema_text(reply))
    adapt(schema)
    return {"name": reply.__name__, "schema": schema}


@cache
def _schema_text(reply: type[BaseModel]) -> str:
    """Pydantic is slow to make a schema. As text, it gives each caller a copy to change."""
    return json.dumps(reply.model_json_schema())


def _limits(node: dict[str, Any], count: int, field_chars: int) -> dict[str, Any]:
    if count:
        return {"enum": list(range(1, count + 1))}
    if node.get("type") == "array":
        return {"minItems": 1, "maxItems": 3}
    if node.get("type") == "string" and "enum" not in node:
        return {"maxLength": field_chars}
    return {}
