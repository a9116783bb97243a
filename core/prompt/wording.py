"""The parts of a prompt file that surround the request: earlier messages, and the templates' sentences."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from core.errors import InputError
from core.frozen_model import FrozenModel
from core.limits import MAX_REQUEST_CHARACTERS

DEFAULT_DECLINE_REPLY = "Invalid"
MAX_EARLIER_MESSAGES = 200
Sentence = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2_000)]


class EarlierMessage(FrozenModel):
    role: Literal["system", "user", "assistant"]  # "system" is parsed only to be refused with advice
    content: Annotated[str, StringConstraints(pattern=r"\S", max_length=MAX_REQUEST_CHARACTERS)]


def _validate_roles(messages: Sequence[EarlierMessage]) -> Sequence[EarlierMessage]:
    """Many chat templates and APIs refuse any other order."""
    roles = [message.role for message in messages]
    if "system" in roles:
        raise InputError('"messages" has a system message. Move its content to the field "system".')
    if roles != ["user", "assistant"] * (len(roles) // 2):
        raise InputError(
            'The roles in "messages" must alternate, from "user" to a last "assistant". '
            'Put the final user message in "request".'
        )
    return messages


EarlierMessages = Annotated[
    tuple[EarlierMessage, ...], Field(max_length=MAX_EARLIER_MESSAGES), AfterValidator(_validate_roles)
]


class Wording(FrozenModel):
    """Replacements for the English sentences of the answer templates. An empty field keeps the default."""

    conditions: Sentence = Field("", description="The line above the conditions")
    decline: Sentence = Field("", description="The sentence that offers the decline reply")
    decline_reply: Sentence = Field("", max_length=100, description="The reply that declines")
    schema_heading: Sentence = Field("", description="The line above the reply schema")
    examples: Sentence = Field("", description="The line above the examples")
    tree: Sentence = Field("", description="The directions for a topic tree")
    language: Sentence = Field("", description="The language of a topic tree and its rows, if not English")

    @model_validator(mode="after")
    def _validate_decline(self) -> Self:
        reply = self.get_decline_reply()
        if not any(map(str.isalnum, reply)):
            raise InputError(f'wording.decline_reply must have a letter or a digit; got "{reply}".')
        if self.decline and reply.casefold() not in self.decline.casefold():
            raise InputError(
                f'wording.decline does not contain "{reply}", so no decline would be recognised. '
                "Set wording.decline_reply to the reply that it asks for."
            )
        return self

    def get_decline_reply(self) -> str:
        return self.decline_reply or DEFAULT_DECLINE_REPLY

    def get_decline_sentence(self) -> str:
        return self.decline or f'If no such answer exists, reply "{self.get_decline_reply()}".'

    def get_schema_heading(self) -> str:
        return self.schema_heading or "Write your answer as a JSON object that fits this schema:"
