"""The part of `App` that holds hooks, which vendors call, and webhooks, which get outcomes."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from inturn.app.jobs import Jobs, checked_retry, checked_timeout
from inturn.app.retry import Retry
from inturn.wire.callbacks import mailbox_key
from inturn.wire.errors import InturnError, did_you_mean
from inturn.wire.limits import MAX_DELAY_MS
from inturn.wire.times import Duration, to_millis

# It goes into a URL and into the name of an environment variable.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# A receiver that goes down on Friday evening still gets everything on Monday.
_WEBHOOK_RETRY = Retry(within="3d", backoff="5s", max_backoff="1h")


@dataclass(frozen=True, kw_only=True)
class Hook:
    name: str
    secret_env: str
    reply: str
    reply_type: str
    body_field: str | None

    def secret(self) -> str:
        return _read_secret(self.secret_env, f'Hook "{self.name}"')


@dataclass(frozen=True, kw_only=True)
class CallbackHook(Hook):
    serial_field: str
    source: str
    source_field: str | None


@dataclass(frozen=True, kw_only=True)
class JobHook(Hook):
    job: str | Callable[..., Any]
    key_field: str
    id_field: str | None
    delay: Duration | None
    arg_fields: Mapping[str, str]
    body_arg: str | None


@dataclass(frozen=True)
class Webhook:
    name: str
    url: str = field(repr=False)
    secret_env: str
    timeout: float
    retry: Retry

    def secret(self) -> str:
        return _read_secret(self.secret_env, f'Webhook "{self.name}"')


class Hooks(Jobs):
    @cached_property
    def hooks(self) -> dict[str, CallbackHook | JobHook]:
        return {}

    @cached_property
    def webhooks(self) -> dict[str, Webhook]:
        return {}

    def hook(
        self,
        name: str,
        *,
        serial_field: str | None = None,
        source: str | None = None,
        source_field: str | None = None,
        body_field: str | None = None,
        job: str | Callable[..., Any] | None = None,
        key_field: str | None = None,
        id_field: str | None = None,
        delay: Duration | None = None,
        arg_fields: Mapping[str, str] | None = None,
        body_arg: str | None = None,
        reply: str = "SUCCESS",
        reply_type: str = "text/plain",
        secret_env: str | None = None,
    ) -> None:
        """Serve a vendor at `/hooks/<name>/<secret>`. Each call delivers a callback, or with `job` submits a job.

        A field is looked for in the query, then in the form, JSON or XML body. Dots lead into nested ones.

        Args:
            serial_field: Holds the callback's serial. By default "serial".
            source: The callback's source, if no `source_field` holds it. By default the hook's name.
            body_field: Holds the callback's body, or the job's arguments. By default the whole request does.
            job: Its arguments are taken from the fields that have their names.
            id_field: Holds the job's id. With one, a call that the vendor repeats runs nothing.
            arg_fields: The field for each argument that the vendor names differently.
            body_arg: The argument that gets the whole body, as text.
            reply: What the vendor is told once the broker has the callback or job.
            secret_env: The variable that holds the URL's secret. By default INTURN_HOOK_<NAME>_SECRET.
        """
        _check_name(name, "hook", self.hooks)
        common: dict[str, Any] = {
            "name": name,
            "secret_env": _variable(secret_env, "HOOK", name),
            "reply": reply,
            "reply_type": reply_type,
            "body_field": body_field,
        }
        if job is None:
            given = {"key_field": key_field, "id_field": id_field, "delay": delay}
            _refuse(name, "has no job=", given | {"arg_fields": arg_fields, "body_arg": body_arg})
            if source_field:
                _refuse(name, "has a source_field=", {"source": source})
            mailbox_key(source or name, "serial")
            self.hooks[name] = CallbackHook(
                **common, serial_field=serial_field or "serial", source=source or name, source_field=source_field
            )
            return
        _refuse(name, "submits a job", {"serial_field": serial_field, "source": source, "source_field": source_field})
        if not key_field:
            raise ValueError(f'Hook "{name}" submits a job, so it needs key_field=, the field that holds the key.')
        if delay is not None and to_millis(delay) > MAX_DELAY_MS:
            raise ValueError(f'The delay of hook "{name}" is longer than 366 days.')
        self.hooks[name] = JobHook(
            **common,
            job=job,
            key_field=key_field,
            id_field=id_field,
            delay=delay,
            arg_fields=dict(arg_fields or {}),
            body_arg=body_arg,
        )

    def webhook(
        self,
        name: str,
        *,
        url: str,
        secret_env: str | None = None,
        timeout: Duration = "30s",
        retry: Retry = _WEBHOOK_RETRY,
    ) -> None:
        """Name a URL that gets the outcomes of jobs with `@app.job(webhook=name)`, signed as in Standard Webhooks.

        Args:
            secret_env: The variable that holds the `whsec_` secret. By default INTURN_WEBHOOK_<NAME>_SECRET.
            timeout: For each attempt.
        """
        _check_name(name, "webhook", self.webhooks)
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f'The url of webhook "{name}" must start with http:// or https:// and name a host.')
        variable = _variable(secret_env, "WEBHOOK", name)
        self.webhooks[name] = Webhook(name, url, variable, checked_timeout(timeout), checked_retry(retry))

    def check(self) -> None:
        super().check()
        for job in self.jobs.values():
            if job.webhook is not None and job.webhook not in self.webhooks:
                hint = did_you_mean(job.webhook, self.webhooks) or " Declare it with app.webhook()."
                raise ValueError(f'Job "{job.name}" names the webhook "{job.webhook}", which does not exist.{hint}')
        for hook in self.hooks.values():
            if isinstance(hook, JobHook):
                self._check_arguments(hook)

    def _check_arguments(self, hook: JobHook) -> None:
        job = self.job_named(hook.job)
        for argument in (*hook.arg_fields, hook.body_arg):
            if argument and argument not in job.arguments.names:
                raise ValueError(
                    f'Hook "{hook.name}" fills "{argument}", which is no argument of job "{job.name}".'
                    f"{did_you_mean(argument, job.arguments.names)}"
                )


def _check_name(name: str, what: str, taken: Mapping[str, object]) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(f'"{name}" cannot name a {what}. Use up to 64 letters, digits and "_.-".')
    if name in taken:
        raise ValueError(f'There already is a {what} named "{name}".')


def _refuse(hook: str, reason: str, options: Mapping[str, object]) -> None:
    for option, value in options.items():
        if value is not None:
            raise ValueError(f'Hook "{hook}" {reason}, so it takes no {option}=.')


def _variable(given: str | None, kind: str, name: str) -> str:
    if given is None:
        return re.sub(r"\W", "_", f"INTURN_{kind}_{name.upper()}_SECRET")
    if not _VARIABLE.fullmatch(given) or given.startswith("whsec_"):
        raise ValueError("secret_env takes the name of an environment variable, not the secret itself.")
    return given


def _read_secret(variable: str, owner: str) -> str:
    if not (secret := os.environ.get(variable, "").strip()):
        raise InturnError(f"{owner} needs its secret in the environment variable {variable}, which is not set.")
    return secret
