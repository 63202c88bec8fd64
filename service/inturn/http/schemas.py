"""JSON Schemas of an app's jobs, for the OpenAPI and AsyncAPI documents."""

import inspect
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from inturn.app.app import App
from inturn.app.schemas import LenientSchema
from inturn.wire.limits import MAX_KEY_BYTES
from inturn.wire.submission import INTERNAL, Submission

Schema = dict[str, Any]

SCHEMAS = "#/components/schemas/"
# Keeps a user's model apart from one of inturn's with the same name.
_USERS = "args."
_EXAMPLE_DEPTH = 10
# By a schema's format, or else its type.
_EXAMPLES: dict[str, Any] = {
    "integer": 1,
    "number": 1,
    "boolean": True,
    "array": [],
    "date": "2030-01-31",
    "date-time": "2030-01-31T12:00:00Z",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def reference(name: str) -> Schema:
    return {"$ref": f"{SCHEMAS}{name}"}


def job_schemas(app: App, *, with_key: bool) -> dict[str, Schema]:
    """`Submission`, which has a variant for each job, and the schemas that it refers to."""
    jobs = [job for job in app.jobs.values() if not job.name.startswith(INTERNAL)]
    roots, shared = TypeAdapter.json_schemas(
        [(job.name, "validation", job.arguments.adapter) for job in jobs],
        ref_template=f"{SCHEMAS}{_USERS}{{model}}",
        schema_generator=LenientSchema,
    )
    schemas = {f"{_USERS}{name}": schema for name, schema in shared.get("$defs", {}).items()}
    common = Submission.model_json_schema()
    if with_key:
        common["properties"]["key"] = {
            "anyOf": [{"type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES}, {"type": "integer"}],
            "description": "Jobs with the same key run one after another.",
        }
        common["required"].append("key")
    variants = []
    for job in jobs:
        arguments = roots[job.name, "validation"]
        needs_arguments = schemas.get(arguments.get("$ref", "").removeprefix(SCHEMAS), arguments).get("required")
        variant = {
            "title": job.name,
            "description": inspect.getdoc(job.function) or f'Runs the job "{job.name}".',
            "properties": common["properties"] | {"job": {"type": "string", "const": job.name}, "args": arguments},
            "required": [*common["required"], *(["args"] if needs_arguments else [])],
        }
        variants.append(common | variant)
    return schemas | {"Submission": {"oneOf": variants} if variants else common}


def optional(schema: Schema) -> Schema:
    """With defaults as words. Generators take a field that has a `default` for one that is always there."""
    result = dict(schema)
    if (default := result.pop("default", None)) not in (None, False, {}):
        result["description"] = f"{result.get('description', '')} By default `{to_json(default).decode()}`.".lstrip()
    for part, inner in result.items():
        if part in ("properties", "$defs"):
            result[part] = {name: optional(each) for name, each in inner.items()}
        elif part in ("oneOf", "anyOf", "allOf", "prefixItems"):
            result[part] = list(map(optional, inner))
        elif part in ("items", "additionalProperties") and isinstance(inner, dict):
            result[part] = optional(inner)
    return result


def example_submission(schemas: dict[str, Schema]) -> dict[str, Any]:
    """The least that submits the app's first job."""
    variants = schemas["Submission"].get("oneOf", [schemas["Submission"]])
    return dict(_example(variants[0], schemas, 0)) | {"key": "example-1"}


def _example(schema: Schema, schemas: dict[str, Schema], depth: int) -> Any:
    if depth > _EXAMPLE_DEPTH:
        return None
    if "$ref" in schema:
        return _example(schemas[schema["$ref"].removeprefix(SCHEMAS)], schemas, depth + 1)
    if given := schema.get("examples") or schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        return given[0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _example(choices[0], schemas, depth + 1)
    if schema.get("type") == "object":
        fields = schema.get("properties", {})
        return {name: _example(fields.get(name, {}), schemas, depth + 1) for name in schema.get("required", ())}
    return _EXAMPLES.get(schema.get("format", ""), _EXAMPLES.get(schema.get("type", ""), "text"))
