"""What the OpenAPI document cannot learn from the routes' signatures."""

from typing import Any

from pydantic.json_schema import models_json_schema

from inturn.app.app import App
from inturn.http.lists import MAX_LIST
from inturn.http.parameters import MAX_IDEMPOTENCY_KEY, WAIT_HELP
from inturn.http.problems import PROBLEM_JSON, Problem
from inturn.http.rights import NEEDS
from inturn.http.schemas import SCHEMAS, Schema, example_submission, job_schemas, optional, reference
from inturn.wire.envelope import JSON
from inturn.wire.status import Outcome

_PROBLEMS = {
    "401": "The token is missing or wrong.",
    "403": "The token lacks a right.",
    "404": "There is no such thing.",
    "409": "It cannot be done in the present state.",
    "413": "The body or the list is too large.",
    "422": "The request breaks a rule. `field` names the culprit.",
    "503": "The broker or the archive is away, or no worker answered. Try again after `Retry-After` seconds.",
}


def complete(document: dict[str, Any], app: App) -> dict[str, Any]:
    components = document.setdefault("components", {})
    schemas = components.setdefault("schemas", {})
    _, own = models_json_schema([(Problem, "validation"), (Outcome, "validation")], ref_template=f"{SCHEMAS}{{model}}")
    schemas |= own["$defs"] | {name: optional(each) for name, each in job_schemas(app, with_key=True).items()}
    for replaced_by_problem in ("HTTPValidationError", "ValidationError"):
        schemas.pop(replaced_by_problem, None)
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["paths"]["/v1/jobs"]["post"] |= _submitting(example_submission(schemas))
    run_campaign = document["paths"]["/v1/campaigns/{name}/run"]["post"]
    run_campaign["parameters"].append(_idempotency_key("A repeated call starts nothing, and gets the first one's run."))
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            operation["security"] = [{"token": []}] if path.startswith("/v1/") else []
            if rights := NEEDS.get(operation["operationId"]):
                needs = f"The token needs {' and '.join(f'`{right}`' for right in rights)}."
                operation["description"] = f"{operation.get('description', '')}\n\n{needs}".lstrip()
            for content in operation.get("requestBody", {}).get("content", {}).values():
                if "schema" in content:
                    content["schema"] = optional(content["schema"])
            for status in _problems_of(path, method, operation):
                content = {PROBLEM_JSON: {"schema": reference("Problem")}}
                operation["responses"][status] = {"description": _PROBLEMS[status], "content": content}
    return document


def _problems_of(path: str, method: str, operation: dict[str, Any]) -> list[str]:
    changes_state = method != "get" and path.startswith("/v1/") and not path.startswith(("/v1/jobs", "/v1/callbacks"))
    applies = {
        "401": bool(operation["security"]) or path.startswith("/hooks/"),
        "403": bool(NEEDS.get(operation["operationId"])),
        "404": "{" in path,
        "409": changes_state
        or operation["operationId"] == "wait_for_callback"
        or "History" in operation.get("tags", ()),
        "413": "requestBody" in operation or path.startswith("/hooks/"),
        "422": "parameters" in operation or "requestBody" in operation,
        "503": path != "/healthz",
    }
    return [status for status in _PROBLEMS if applies[status]]


def _idempotency_key(description: str) -> dict[str, Any]:
    schema = {"type": "string", "maxLength": MAX_IDEMPOTENCY_KEY}
    return {"name": "Idempotency-Key", "in": "header", "description": description, "schema": schema}


def _submitting(example: dict[str, Any]) -> dict[str, Any]:
    def one_or_list(one: Schema, item: Schema, **limits: int) -> dict[str, Any]:
        return {JSON: {"schema": {"oneOf": [one, {"type": "array", "items": item, **limits}]}}}

    job, receipt, outcome = reference("Submission"), reference("Receipt"), reference("Outcome")
    body = one_or_list(job, job, maxItems=MAX_LIST)
    body[JSON]["example"] = example
    return {
        "parameters": [
            {"name": "wait", "in": "query", "description": WAIT_HELP, "schema": {"type": "string"}},
            _idempotency_key("The id of a job that has none, so that a repeated call runs nothing twice."),
        ],
        "requestBody": {"required": True, "content": body},
        "responses": {
            "200": {"description": "With `wait`: every job has ended.", "content": one_or_list(outcome, outcome)},
            "202": {
                "description": "The broker has the jobs. With `wait`, those of a list that ended show their outcome.",
                "content": one_or_list(receipt, {"anyOf": [outcome, receipt]}),
            },
        },
    }
