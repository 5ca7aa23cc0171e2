"""Checks a record of a task file against its pydantic model."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ksi.errors import InputError

ModelT = TypeVar("ModelT", bound=BaseModel)


def validated(model: type[ModelT], data: Mapping[str, Any], where: str) -> ModelT:
    """The record as a `model`. An `InputError` starts with `where`, and names each faulty key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        causes = []
        for each in error.errors():
            key, cause = ".".join(map(str, each["loc"])), each["msg"].removeprefix("Value error, ")
            causes.append(f"{key}: {cause}" if key else cause)
        raise InputError(f"{where}: {'; '.join(causes)}") from error
