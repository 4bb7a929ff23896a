"""Parses a request's JSON, and checks its fields."""

import asyncio
import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pydantic

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.server.admission import SMALL_BODY

_Body = TypeVar("_Body", bound=pydantic.BaseModel)
_BYTES_FOR_EACH = {"values": 8, "lists and objects": 128}  # of the largest body
_PARSER = ThreadPoolExecutor(1, "parser")  # one, so that other requests get turns between bodies


class Schema(pydantic.BaseModel):
    """A field that is not listed could not be obeyed, and so is refused."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


def without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Clients send null for a field that was not given."""
    return {name: value for name, value in fields.items() if value is not None}


def _count_values(body: bytearray) -> tuple[int, int]:
    """Counts commas, and opening brackets, outside strings. NumPy lets other threads run."""
    unescaped = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = unescaped[~np.logical_xor.accumulate(unescaped == ord('"'))]
    commas, lists, objects = (int(np.count_nonzero(outside == mark)) for mark in b",[{")
    return commas, lists + objects


def _parse_large(body: bytearray, max_body_bytes: int) -> dict[str, Any]:
    """The parser holds Python's lock, and its time and memory go by values and not by bytes."""
    for count, (what, bytes_each) in zip(_count_values(body), _BYTES_FOR_EACH.items(), strict=True):
        most = max(max_body_bytes // bytes_each, SMALL_BODY)
        require(
            count <= most,
            f"A request may have {most:,} JSON {what}. Send it in parts, or serve with a higher "
            "--max_body_bytes.",
        )
    return _parse(body)


def _parse(body: bytearray) -> dict[str, Any]:
    try:
        content = encodable(json.loads(body.decode("utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not valid JSON: {error}.") from None
    require(isinstance(content, dict), "The request must be a JSON object.")
    return without_nulls(content)


async def fields_in(body: bytearray, max_body_bytes: int) -> dict[str, Any]:
    if len(body) <= SMALL_BODY:
        return _parse(body)
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_PARSER, _parse_large, body, max_body_bytes)


def parsed(schema: type[_Body], fields: Mapping[str, Any]) -> _Body:
    # pydantic would make an error for each of a million unknown fields.
    if unknown := next((name for name in fields if name not in schema.model_fields), None):
        raise InputError(f"{unknown:.80} is not supported.")
    try:
        return schema.model_validate(fields)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(f"{first['loc'][0]}: {first['msg']}.") from None


def texts_in(value: Any, name: str) -> list[str]:
    """Checks a text or a list of them.

    pydantic would make an error for each of a million numbers.
    """
    texts = value if isinstance(value, list) else [value]
    if not texts or set(map(type, texts)) != {str}:
        raise InputError(f"{name} must be a text, or a list of one or more texts.")
    return texts
