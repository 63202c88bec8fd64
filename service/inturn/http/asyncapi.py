"""The AsyncAPI document of an app's AMQP side, made from the models that read and write its messages."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from inturn.app.app import App
from inturn.http.schemas import SCHEMAS, job_schemas, reference
from inturn.wire import control, dead
from inturn.wire.callbacks import CallbackAnswer, CallbackReceipt
from inturn.wire.envelope import JSON, KIND_HEADER
from inturn.wire.status import (
    CancelReport,
    JobStatus,
    KeyStatus,
    LimitPage,
    Outcome,
    PartitionStatus,
    Refusal,
    StuckPage,
    TenantReport,
)

Model = type[BaseModel]

# Each operation's channel, its request, and what may come back.
_REQUESTS: dict[str, tuple[str, Model, tuple[Model, ...]]] = {
    "status": ("control", control.Status, (JobStatus, KeyStatus, Refusal)),
    "result": ("control", control.Result, (Outcome, Refusal)),
    "signal": ("control", control.Signal, (JobStatus, Refusal)),
    "cancel": ("control", control.Cancel, (JobStatus, Refusal)),
    "retry": ("control", control.Retry, (JobStatus, Refusal)),
    "pause": ("control", control.Pause, (KeyStatus, Refusal)),
    "expect": ("control", control.Expect, (CallbackAnswer, Refusal)),
    "withdraw": ("control", control.Withdraw, ()),
    "deliver": ("control", control.Deliver, (CallbackReceipt, Refusal)),
    "cancelWhere": ("partitions", control.CancelWhere, (CancelReport,)),
    "limits": ("partitions", control.ListLimits, (LimitPage,)),
    "stuck": ("partitions", control.ListStuck, (StuckPage,)),
    "tenants": ("partitions", control.CountTenants, (TenantReport,)),
    "stats": ("partitions", control.Stats, (PartitionStatus,)),
    "pauseApp": ("partitions", control.PauseApp, (PartitionStatus,)),
}
_DEAD_HEADERS = (dead.REASON, dead.AT, dead.JOB, dead.ID, dead.TRACEBACK)


def write_asyncapi(app: App, path: str | Path) -> None:
    """Write the document as JSON. It needs no broker."""
    Path(path).write_bytes(orjson.dumps(asyncapi(app), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def asyncapi(app: App) -> dict[str, Any]:
    models = list(dict.fromkeys(model for _, request, replies in _REQUESTS.values() for model in (request, *replies)))
    schemas = models_json_schema([(model, "validation") for model in models], ref_template=f"{SCHEMAS}{{model}}")[1]
    schemas = schemas["$defs"] | job_schemas(app, with_key=False)
    channels = _channels(app)

    def route(channel: str, *messages: str) -> dict[str, Any]:
        channels[channel].setdefault("messages", {}).update(
            {name: {"$ref": f"#/components/messages/{name}"} for name in messages}
        )
        return {
            "channel": {"$ref": f"#/channels/{channel}"},
            "messages": [{"$ref": f"#/channels/{channel}/messages/{name}"} for name in messages],
        }

    def receive(channel: str, message: str, summary: str, *replies: Model) -> dict[str, Any]:
        operation = {"action": "receive", "summary": summary, **route(channel, message)}
        if replies:
            address = {"location": "$message.header#/reply_to", "description": "The AMQP property `reply_to`."}
            operation["reply"] = {"address": address, **route("replies", *(reply.__name__ for reply in replies))}
        return operation

    operations = {"submit": receive("jobs", "Submission", "Runs a job. The reply comes when it ends.", Outcome)}
    for name, (channel, request, replies) in _REQUESTS.items():
        # Without it the message would be read as a job.
        schema = schemas[request.__name__]
        schema["required"] = sorted({"op", *schema.get("required", ())})
        operations[name] = receive(channel, request.__name__, schema["description"], *replies)
    operations |= {
        "deliverBytes": receive("control", "Callback", "Delivers a callback with any body.", CallbackReceipt, Refusal),
        "announce": {"action": "send", "summary": "Tells how each job ended.", **route("outcomes", "Outcome")},
        "bury": {"action": "send", "summary": "Keeps what failed or was unreadable.", **route("dead", "DeadLetter")},
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": f"{app.name} over AMQP", "version": version("inturn")},
        "defaultContentType": JSON,
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas, "messages": _messages(models)},
    }


def _channels(app: App) -> dict[str, dict[str, Any]]:
    def exchange(name: str, description: str, **details: str) -> dict[str, Any]:
        binding = {"is": "routingKey", "exchange": {"name": name, "durable": True, **details}}
        return {"address": name, "description": description, "bindings": {"amqp": binding}}

    names = app.names
    return {
        "jobs": exchange(names.jobs, "An exchange. The routing key is the job's key."),
        "control": exchange(names.control, "An exchange. The routing key is the key, or `<source>/<serial>`."),
        "partitions": exchange(names.partitions, "An exchange that reaches every partition. Each one replies."),
        "outcomes": exchange(names.outcomes, "An exchange to bind to, by `<state>.<job>`.", type="topic"),
        "dead": {
            "address": names.dead,
            "description": "A queue.",
            "bindings": {"amqp": {"is": "queue", "queue": {"name": names.dead, "durable": True}}},
        },
        "replies": {"address": None, "description": "The queue named in `reply_to`. Replies keep `correlation_id`."},
    }


def _messages(models: list[Model]) -> dict[str, Any]:
    def any_bytes(headers: dict[str, Any], required: str) -> dict[str, Any]:
        return {
            "contentType": "application/octet-stream",
            "headers": {"type": "object", "properties": headers, "required": [required]},
            "payload": {"type": "string", "format": "binary"},
        }

    return {name: {"payload": reference(name)} for name in ("Submission", *(model.__name__ for model in models))} | {
        "Callback": any_bytes({KIND_HEADER: {"type": "string", "const": "callback"}}, KIND_HEADER),
        "DeadLetter": any_bytes({header: {"type": "string"} for header in _DEAD_HEADERS}, dead.REASON),
    }
