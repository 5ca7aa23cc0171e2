"""The shapes of the replies that knowledge calls ask for."""

import json
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from ksi.memory.records import LESSON_KINDS, Confidence, LessonKind
from ksi.text import well_formed


def _is_listed(listing: str, number: int, info: ValidationInfo) -> int:
    count = len((info.context or {})[listing])
    if not 1 <= number <= count:
        raise ValueError(f"there is no number {number} among the {count} {listing}")
    return number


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
    return well_formed(text).strip() if isinstance(text, str) else text


_FORGIVING, _ANY_CASE = WrapValidator(_usable_items), BeforeValidator(_lower_case)
Text = Annotated[str, BeforeValidator(_tidy)]
Claim = Annotated[str, StringConstraints(min_length=1), BeforeValidator(_tidy)]
ExcerptNumber = Annotated[int, AfterValidator(partial(_is_listed, "excerpts"))]
LessonNumber = Annotated[int, AfterValidator(partial(_is_listed, "lessons"))]
Citations = Annotated[list[ExcerptNumber], _FORGIVING]
LessonNumbers = Annotated[list[LessonNumber], _FORGIVING]
Texts = Annotated[list[Text], _FORGIVING, AfterValidator(lambda texts: list(filter(None, texts)))]
StatedConfidence = Annotated[Confidence, BeforeValidator(lambda word: _lower_case(word) or "low")]


def asking_for(*names: str) -> ConfigDict:
    """A model leaves out what the schema lets it. A reply without these fields is still read."""
    return ConfigDict(json_schema_extra={"required": list(names)})


class TaskPost(BaseModel):
    """Without an assumption, nothing is posted."""

    model_config = asking_for("evidence", "assumption", "next_change", "prediction", "confidence")

    evidence: Citations = []
    assumption: Text
    next_change: Text = ""
    prediction: Text = ""
    confidence: StatedConfidence = "medium"


class CrossTaskPost(BaseModel):
    """Without a claim, nothing is posted."""

    model_config = asking_for("evidence", "subject", "claim", "helps_when", "confidence")

    evidence: Citations = []
    subject: Text = ""
    claim: Text
    helps_when: Text = ""
    confidence: StatedConfidence = "medium"


class CrossTaskAnswer(CrossTaskPost):
    model_config = asking_for(*CrossTaskPost.model_fields, "reply_to", "stance")

    reply_to: Annotated[int, BeforeValidator(lambda number: number or 0)] = 0
    stance: Annotated[
        Literal["agree", "disagree", "synthesize", "none"],
        BeforeValidator(lambda word: _lower_case(word) or "none"),
    ] = "none"


class ProposedOperation(BaseModel):
    model_config = asking_for("op", "text", "evidence", "always")

    op: Annotated[Literal["add", "revise", "merge", "retire"], _ANY_CASE]
    lessons: LessonNumbers = []
    text: Claim
    evidence: Citations = []
    applies_when: Text = ""
    does_not_apply_when: Text = ""
    always: Annotated[bool, BeforeValidator(lambda given: given or False)] = False
    heading: Text = ""
    step: Text = ""
    files: Texts = []
    commands: Texts = []
    kind: Annotated[LessonKind, BeforeValidator(_kind_or_default)] = "transferable_insights"
    confidence: StatedConfidence = "medium"

    @model_validator(mode="before")
    @classmethod
    def _without_needless_targets(cls, given: Any, info: ValidationInfo) -> Any:
        """An addition changes no lesson, and neither can anything while there is none."""
        if not isinstance(given, dict):
            return given
        needless = _lower_case(given.get("op")) == "add" or not (info.context or {})["lessons"]
        return given | {"lessons": []} if needless else given

    @field_validator("step")
    @classmethod
    def _is_a_step(cls, step: str, info: ValidationInfo) -> str:
        """A lesson for a step that does not exist would never be served."""
        steps = (info.context or {})["steps"]
        if step and steps and step not in steps:
            raise ValueError(f"the steps are {', '.join(steps)}")
        return step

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


class Contradiction(BaseModel):
    lessons: LessonNumbers
    text: Claim
    applies_when: Text = ""
    does_not_apply_when: Text = ""


class Duplicates(BaseModel):
    model_config = asking_for("groups", "contradictions")

    groups: Annotated[list[LessonNumbers], _FORGIVING]
    contradictions: Annotated[list[Contradiction], _FORGIVING] = []


def json_schema_of(reply: type[BaseModel], without_fields: Collection[str]) -> dict[str, Any]:
    """Return the reply's name and schema, less the fields that this call has no use for."""
    schema = json.loads(_schema_text(reply))
    for shape in [schema, *schema.get("$defs", {}).values()]:
        shape["required"] = [name for name in shape["required"] if name not in without_fields]
        for name in without_fields:
            shape["properties"].pop(name, None)
    return {"name": reply.__name__, "schema": schema}


@cache
def _schema_text(reply: type[BaseModel]) -> str:
    """Pydantic is slow to make a schema. As text, it gives each caller a copy to change."""
    return json.dumps(reply.model_json_schema())
