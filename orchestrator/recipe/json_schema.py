"""The recipe's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from infersweep.orchestrator.recipe.schema import Recipe


class _ForOneFile(GenerateJsonSchema):
    """A schema with optional keys.

    With `extends`, a file may leave out any, or delete it with null.
    """

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: Any) -> JsonSchemaValue:
        array = super().tuple_schema(schema)
        return {"anyOf": [array, {"type": "string"}]}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        table = super().dict_schema(schema)
        return {**table, "additionalProperties": _or_null(table["additionalProperties"])}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        table = super().model_schema(schema)
        table.pop("required", None)
        table["properties"] = {key: _or_null(value) for key, value in table["properties"].items()}
        table["additionalProperties"] = False
        if schema["cls"].shorthand:
            table["type"] = ["object", "string"]
        return table


def _or_null(schema: JsonSchemaValue) -> JsonSchemaValue:
    notes: JsonSchemaValue = {
        key: schema[key] for key in ("description", "default") if key in schema
    }
    rest = {key: value for key, value in schema.items() if key not in notes}
    choices = rest["anyOf"] if list(rest) == ["anyOf"] else [rest]
    null = {"type": "null"}
    return {**notes, "anyOf": choices if null in choices else [*choices, null]}


def recipe_schema() -> dict[str, Any]:
    """The JSON Schema of a recipe, for editors."""
    schema = Recipe.model_json_schema(schema_generator=_ForOneFile)
    return {"$schema": _ForOneFile.schema_dialect, **schema}
