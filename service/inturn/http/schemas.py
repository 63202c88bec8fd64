"""JSON Schemas of an app's jobs, for the OpenAPI and AsyncAPI documents."""

import inspect
from typing import Any

from pydantic import TypeAdapter

from inturn.app.app import App
from inturn.app.schemas import LenientSchema
from inturn.wire.limits import MAX_KEY_BYTES
from inturn.wire.submission import INTERNAL, Submission

Schema = dict[str, Any]

SCHEMAS = "#/components/schemas/"
# Keeps a user's model apart from one of inturn's with the same name.
_USERS = "args."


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
