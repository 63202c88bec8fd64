"""The part of `App` that holds hooks and subscriptions, which take events, and webhooks, which get outcomes."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlsplit

from inturn.app.jobs import Jobs, checked_retry, checked_timeout
from inturn.app.retry import Retry
from inturn.hooks.actions import Handler, Reply
from inturn.hooks.payloads import as_text
from inturn.hooks.secrets import checked_variable, read_secret, read_secrets
from inturn.hooks.verifiers import Verifier
from inturn.wire.callbacks import mailbox_key
from inturn.wire.errors import did_you_mean
from inturn.wire.limits import MAX_DELAY_MS, MAX_KEY_BYTES
from inturn.wire.times import Duration, to_millis

H = TypeVar("H", bound=Handler)

# It goes into a URL and into the name of an environment variable.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
# A receiver that goes down on Friday evening still gets everything on Monday.
_WEBHOOK_RETRY = Retry(within="3d", backoff="5s", max_backoff="1h")


@dataclass(frozen=True, kw_only=True)
class Hook:
    name: str
    secret_env: str | None
    """Holds the secret that ends its URL, if it has one."""
    verify: Verifier | None
    reply: Reply

    def url_secrets(self) -> list[str]:
        return read_secrets(self.secret_env, f'Hook "{self.name}"') if self.secret_env else []


@dataclass(frozen=True, kw_only=True)
class FunctionHook(Hook):
    function: Handler


@dataclass(frozen=True, kw_only=True)
class FieldHook(Hook):
    body_field: str | None
    when: Mapping[str, frozenset[str]]


@dataclass(frozen=True, kw_only=True)
class CallbackHook(FieldHook):
    serial_field: str
    source: str
    source_field: str | None


@dataclass(frozen=True, kw_only=True)
class JobHook(FieldHook):
    job: str | Callable[..., Any]
    key_field: str
    id_field: str | None
    delay: Duration | None
    arg_fields: Mapping[str, str]
    body_arg: str | None


@dataclass(frozen=True)
class Subscription:
    name: str
    exchange: str
    routing_keys: tuple[str, ...]
    function: Handler
    timeout: float

    @property
    def bindings(self) -> list[tuple[str, str]]:
        return [(self.exchange, key) for key in self.routing_keys]


@dataclass(frozen=True)
class Webhook:
    name: str
    url: str = field(repr=False)
    secret_env: str
    timeout: float
    retry: Retry

    def secret(self) -> str:
        return read_secret(self.secret_env, f'Webhook "{self.name}"')


class Hooks(Jobs):
    @cached_property
    def hooks(self) -> dict[str, FunctionHook | CallbackHook | JobHook]:
        return {}

    @cached_property
    def subscriptions(self) -> dict[str, Subscription]:
        return {}

    @cached_property
    def webhooks(self) -> dict[str, Webhook]:
        return {}

    def hook(
        self,
        name: str,
        *,
        verify: Verifier | None = None,
        when: Mapping[str, str | int | Collection[str | int]] | None = None,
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
        reply: str | None = None,
        reply_type: str = "text/plain",
        secret_env: str | None = None,
    ) -> Callable[[H], H]:
        """Serve a provider at `/hooks/<name>`, or without `verify` at `/hooks/<name>/<secret>`.

        As a decorator, it gives each call to the function. Otherwise each call delivers a callback, or with `job`
        submits a job. A field is looked for in the query, then in the form, JSON or XML body. Dots lead into nested
        ones, and "header:Name" is a header.

        Args:
            verify: Checks the provider's signature, and answers its handshake.
            when: The value, or values, that each of these fields must have. Other events are ignored.
            serial_field: Holds the callback's serial. By default "serial".
            source: The callback's source, if no `source_field` holds it. By default the hook's name.
            body_field: Holds the callback's body, or the job's arguments. By default the whole request does.
            job: Its arguments are taken from the fields that have their names.
            id_field: Holds the job's id. With one, a call that the vendor repeats runs nothing.
            arg_fields: The field for each argument that the vendor names differently.
            body_arg: The argument that gets the whole body, as text.
            reply: What the provider is told once the broker has the callback or job. By default "SUCCESS", or what
                the verifier's provider expects.
            secret_env: The variable that holds the URL's secret. By default INTURN_HOOK_<NAME>_SECRET, and none
                with `verify`.
        """
        _check_name(name, "hook", self.hooks)
        if verify is not None and not isinstance(verify, Verifier):
            raise TypeError(f'verify of hook "{name}" takes a verifier, such as Stripe(secret_env="STRIPE_SECRET").')
        usual = verify.reply if verify else Verifier.reply
        common: dict[str, Any] = {
            "name": name,
            "secret_env": None if verify and secret_env is None else _variable(secret_env, "HOOK", name),
            "verify": verify,
            "reply": Reply(usual if reply is None else reply, content_type=reply_type),
        }
        of_callbacks = {"serial_field": serial_field, "source": source, "source_field": source_field}

        def use(function: H) -> H:
            _refuse(name, "is a function", of_callbacks | {"job": job, "body_field": body_field, "when": when})
            self.hooks[name] = FunctionHook(**common, function=_checked_function(function, f'hook "{name}"'))
            return function

        wanted = {path: _as_texts(values) for path, values in (when or {}).items()}
        of_fields: dict[str, Any] = common | {"body_field": body_field, "when": wanted}
        if job is None:
            given = {"key_field": key_field, "id_field": id_field, "delay": delay}
            _refuse(name, "has no job=", given | {"arg_fields": arg_fields, "body_arg": body_arg})
            if source_field:
                _refuse(name, "has a source_field=", {"source": source})
            mailbox_key(source or name, "serial")
            self.hooks[name] = CallbackHook(
                **of_fields, serial_field=serial_field or "serial", source=source or name, source_field=source_field
            )
            return use
        _refuse(name, "submits a job", of_callbacks)
        if not key_field:
            raise ValueError(f'Hook "{name}" submits a job, so it needs key_field=, the field that holds the key.')
        if delay is not None and to_millis(delay) > MAX_DELAY_MS:
            raise ValueError(f'The delay of hook "{name}" is longer than 366 days.')
        self.hooks[name] = JobHook(
            **of_fields,
            job=job,
            key_field=key_field,
            id_field=id_field,
            delay=delay,
            arg_fields=dict(arg_fields or {}),
            body_arg=body_arg,
        )
        return use

    def subscribe(
        self, exchange: str, *routing_keys: str, name: str | None = None, timeout: Duration = "30s"
    ) -> Callable[[H], H]:
        """Give the function each message that is published to an existing exchange, in order. Workers run it.

        Args:
            routing_keys: Keys or patterns to bind. By default "#", which is everything on a topic or fanout exchange.
            name: Ends the name of its queue. By default the exchange's name.
            timeout: For the function, on each message.
        """
        for text in (exchange, *routing_keys):
            if not isinstance(text, str) or len(text.encode()) > MAX_KEY_BYTES:
                raise ValueError(f"An exchange's name and each routing key are text of up to {MAX_KEY_BYTES} bytes.")
        if not exchange:
            raise ValueError("No queue can be bound to the default exchange. Name another.")
        label, seconds = name or re.sub(r"[^A-Za-z0-9_.-]", "_", exchange), checked_timeout(timeout)

        def use(function: H) -> H:
            _check_name(label, "subscription", self.subscriptions, " Give this one a name=.")
            _checked_function(function, f'subscription "{label}"')
            self.subscriptions[label] = Subscription(label, exchange, routing_keys or ("#",), function, seconds)
            return function

        return use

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


def _check_name(name: str, what: str, taken: Mapping[str, object], remedy: str = "") -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(f'"{name}" cannot name a {what}. Use up to 64 letters, digits and "_.-".{remedy}')
    if name in taken:
        raise ValueError(f'There already is a {what} named "{name}".{remedy}')


def _checked_function(function: H, owner: str) -> H:
    try:
        inspect.signature(function).bind("request")
    except TypeError:
        raise TypeError(f"The function of {owner} takes one argument, the Request.") from None
    return function


def _as_texts(values: str | int | Collection[str | int]) -> frozenset[str]:
    return frozenset(map(as_text, values if isinstance(values, list | tuple | set | frozenset) else [values]))


def _refuse(hook: str, reason: str, options: Mapping[str, object]) -> None:
    for option, value in options.items():
        if value is not None:
            raise ValueError(f'Hook "{hook}" {reason}, so it takes no {option}=.')


def _variable(given: str | None, kind: str, name: str) -> str:
    if given is None:
        return re.sub(r"\W", "_", f"INTURN_{kind}_{name.upper()}_SECRET")
    return checked_variable(given)
