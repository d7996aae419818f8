"""What the sections of task files and suite files share: checked fields, and messages that name the wrong one."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from evalq.errors import InputError, suggest


def listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _numbers(value: object) -> object:
    return value.split(",") if isinstance(value, str) else listed(value)


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(listed), Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
Ks = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_numbers), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"it should hold the fields {', '.join(cls.model_fields)}, each as `name: value`")
        for name in given:
            if name not in cls.model_fields:
                advice = suggest(name, cls.model_fields, f"The fields are {', '.join(cls.model_fields)}.")
                raise ValueError(f'there is no field "{name}". {advice}')
        return {name: value for name, value in given.items() if value is not None}


_Checked = TypeVar("_Checked", bound=Section)


def checked(section: type[_Checked], given: object, where: str) -> _Checked:
    try:
        return section.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
        field = ".".join(str(step) for step in error["loc"] if isinstance(step, str) and step != "[key]")
        if error["type"] == "missing":
            raise InputError(f'{where} needs the field "{field}". docs/guides/own-tasks.md describes it.') from None
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        cause = "it is empty. Fill it in, or remove it." if error["type"].endswith("too_short") else cause
        cause = "it should hold `name: value` pairs." if error["type"] == "dict_type" else cause
        place = f'{where}, field "{field}"' if field else where
        raise InputError(f"{place}: {cause}{'' if cause.endswith(('.', '?')) else '.'}") from None
