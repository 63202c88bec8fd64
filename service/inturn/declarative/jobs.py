"""From a job's table to a job of the app. Every mistake that the file alone shows is raised here."""

from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import Any

from inturn.app.app import App
from inturn.app.context import Context, current
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS
from inturn.app.errors import Fail
from inturn.app.jobs import checked_name, checked_timeout
from inturn.app.limits import check_argument
from inturn.app.parameters import Volatile
from inturn.declarative.actions import POLLING_SINCE, Action, Mailbox, perform
from inturn.declarative.address import Address
from inturn.declarative.arguments import signature_of
from inturn.declarative.caller import Caller, CallRetry, decode
from inturn.declarative.checks import Checks, Polling
from inturn.declarative.errors import at
from inturn.declarative.requests import Request, header_name
from inturn.declarative.schema import METHODS, Calling, Job, RetryTable, Service, Step
from inturn.declarative.scope import Scope
from inturn.declarative.templates import Reference, Template, Values, fill_tree
from inturn.wire.callbacks import Ticket, mailbox_key
from inturn.wire.errors import InturnError, did_you_mean
from inturn.wire.limits import MAX_STEPS
from inturn.wire.permits import Limit
from inturn.wire.times import to_millis

# A call's own timeout starts once it has a connection. The step's covers the wait for one as well.
_LONGEST_WAIT_FOR_A_CONNECTION = 86_400
# The rest of a job's limit is left for its other steps.
MAX_POLLS = (MAX_STEPS - 1_000) // 2
_NOT_OF_A_CALL = {"name", "always", "when", "sleep", "callback"}
_OF_AN_ANSWER = ("answer", "status")


@dataclass
class JobBuilder:
    app: App
    services: dict[str, Service]
    uses: dict[str, list[Reference]] = field(default_factory=dict)
    """The placeholders at each key of the file."""
    addresses: dict[str, Address] = field(default_factory=dict)

    def add(self, name: str, job: Job) -> None:
        key, scope = f"jobs.{name}", Scope(list(job.args), self.uses)
        actions = []
        for number, step in enumerate(job.steps, 1):
            with at(step_key := f"{key}.steps[{number}]"):
                self._limits(step.limits, job, step_key)
                actions.append(self._action(step, step_key, scope.of_step(step.always, step.when is not None)))
            if step.name and step.sleep is None:
                scope.steps.append(step.name)
                if step.when is not None:
                    scope.skippable_steps.add(step.name)
        with at(key):
            _check_length(job.steps)
        result = scope.parse(job.result, f"{key}.result")

        async def run(ctx: Context, /, **args: Any) -> Any:
            values = {"key": ctx.key, "id": ctx.id, "job": name, "args": args, "steps": {}}
            await perform(actions, ctx, values)
            return fill_tree(result, values)

        run.__dict__["__signature__"] = signature_of(job.args, f"{key}.args")
        run.__doc__ = job.description
        with at(key):
            options = job.model_dump(exclude={"description", "args", "steps", "result", "limits"})
            self.app.job(name=name, limits=self._limits(job.limits, job, key), **options)(run)

    def _limits(self, names: list[str], job: Job, key: str) -> list[Limit]:
        with at(f"{key}.limits"):
            for name in names:
                if name not in self.app.limits:
                    raise ValueError(f"There is no [limits.{name}].{did_you_mean(name, self.app.limits)}")
                check_argument(self.app.limits[name].by, job.args, "The job", f'the limit "{name}"')
        return [self.app.limits[name] for name in names]

    def _action(self, step: Step, key: str, scope: Scope) -> Action:
        methods = [method for method in METHODS if getattr(step, method) is not None]
        if len(methods) + (step.sleep is not None) > 1 or (step.sleep is not None and step.callback):
            raise ValueError("A step does one thing. Start the next with a [[jobs.NAME.steps]] line of its own.")
        if not methods and step.sleep is None and not step.callback:
            raise ValueError(f"A step needs one of {', '.join(METHODS)}, sleep or callback.")
        if not methods and (idle := step.model_fields_set - _NOT_OF_A_CALL):
            hint = (
                " To check the callback, put it in the callback's table."
                if step.callback and min(idle) == "fail_if"
                else ""
            )
            raise ValueError(f'"{min(idle).removesuffix("_body")}" is for a call, and this step makes none.{hint}')
        when = None if step.when is None else scope.condition(step.when, f"{key}.when")
        if step.sleep is not None:
            sleep = scope.parse(step.sleep, f"{key}.sleep")
            if not scope.uses[f"{key}.sleep"]:
                with at(f"{key}.sleep"):
                    to_millis(step.sleep)
            return Action(step.name, step.always, when, sleep=sleep)
        if not step.name:
            raise ValueError("It needs a name, under which its outcome is recorded.")
        if checked_name(step.name, "step") in scope.steps:
            raise ValueError(f'The job already has a step named "{step.name}".')
        mailbox = None
        if wait := step.callback:
            with at(f"{key}.callback"):
                mailbox_key(wait.source, "serial")
                if not methods and not wait.serial:
                    raise ValueError("With no call to hand a serial over, it needs a serial that the sender knows.")
            fail_if = (
                [] if wait.fail_if is None else [scope.condition(wait.fail_if, f"{key}.callback.fail_if", ("answer",))]
            )
            mailbox = Mailbox(
                wait.source, scope.parse(wait.serial, f"{key}.callback.serial"), wait.timeout, Checks(fail_if)
            )
        call = self._call(step, step.name, methods[0], key, scope.of_call(bool(wait))) if methods else None
        return Action(step.name, step.always, when, call=call, mailbox=mailbox)

    def _call(self, step: Step, name: str, method: str, key: str, scope: Scope) -> Any:
        service_name = self._service_of(step, getattr(step, method), key)
        defaults = self.services[service_name] if service_name else Calling()
        request = self._request(step, method, key, service_name, scope)
        layers = {f"services.{service_name}": defaults, key: step} if step.fail_if != "false" else {}
        fail_if = [
            scope.condition(layer.fail_if, f"{layer_key}.fail_if", _OF_AN_ANSWER)
            for layer_key, layer in layers.items()
            if layer.fail_if is not None
        ]
        checks = Checks(fail_if, _polling(step, key, scope))
        reads_answer = checks.reads_answer
        with at(f"{key}.timeout"):
            timeouts = (step.timeout, defaults.timeout, DEFAULT_TIMEOUT_SECONDS)
            seconds = checked_timeout(next(each for each in timeouts if each is not None))
        table = step.retry if step.at_most_once else step.retry or defaults.retry or RetryTable()
        retry = CallRetry(**dict(table)) if table else None
        timeout = seconds if step.at_most_once else seconds + _LONGEST_WAIT_FOR_A_CONNECTION
        limits = [self.app.limits[each] for each in step.limits]

        @self.app.step(name=name, timeout=timeout, retry=retry, at_most_once=step.at_most_once, limits=limits)
        async def call(values: Volatile[Values], ticket: Ticket | None, /, **limited_by: Volatile[Any]) -> Any:
            ctx = current()
            caller: Caller = ctx.resources
            callback = _callback_values(ticket, with_url=scope.reads_callback_url) if ticket else None
            filled = request.fill({**values, **caller.environment.values, "callback": callback}, ctx)
            keep = name in scope.read_steps and not ticket
            answer = await caller.call(
                filled, request.label, seconds, once=step.at_most_once, needs_body=keep or reads_answer
            )
            body = decode(answer.text) if answer.text and (keep or reads_answer) else None
            seen = {**values, "answer": body, "status": answer.status}
            lead = f"{request.label} answered {answer.status}"
            describe = partial(caller.describe, lead=lead, text=answer.text, request=filled)
            checks.raise_if_failed(seen, describe)
            if not_yet := checks.not_yet(seen, describe, values.get(POLLING_SINCE), ctx.now()):
                return not_yet
            return caller.environment.mask_answer(body) if keep else None

        if not any(limit.by for limit in limits):
            return call
        limited: Any = call
        return lambda values, ticket: limited(values, ticket, **values["args"])

    def _service_of(self, step: Step, url: str, key: str) -> str | None:
        if step.service is None:
            return next(iter(self.services)) if len(self.services) == 1 and url.strip().startswith("/") else None
        with at(f"{key}.service"):
            if step.service not in self.services:
                raise ValueError(f'No service is named "{step.service}".{did_you_mean(step.service, self.services)}')
            if not url.strip().startswith("/"):
                raise ValueError('With a service, the step gives only a path, which starts with "/".')
        return step.service

    def _request(self, step: Step, method: str, key: str, service_name: str | None, scope: Scope) -> Request:
        written = getattr(step, method).strip()
        url: Template = scope.parse(written, f"{key}.{method}")
        layers: dict[str, Calling] = {key: step}
        if service_name:
            service, service_key = self.services[service_name], f"services.{service_name}"
            layers = {service_key: service} | layers
            base: Template = scope.parse(service.url.strip().rstrip("/"), f"{service_key}.url")
            with at(f"{service_key}.url"):
                if Address.of(base).query.parts:
                    raise ValueError("A service's URL takes no query, as each step's path is added to it.")
            url = Template(base.parts + url.parts)
        with at(f"{key}.{method}"):
            address = self.addresses[f"{key}.{method}"] = Address.of(url)
        headers, auth = {}, None
        for layer_key, layer in layers.items():
            for name, value in layer.headers.items():
                with at(header_key := f"{layer_key}.headers.{name}"):
                    headers[header_name(name)] = scope.parse(value, header_key)
            if layer.auth:
                auth = scope.parse(dict(layer.auth), f"{layer_key}.auth")
        if step.json_body is not None and step.form is not None:
            raise ValueError("A call has one body: json or form.")
        query, json = scope.parse(step.query, f"{key}.query"), scope.parse(step.json_body, f"{key}.json")
        label = f"{method.upper()} {written.partition('?')[0]}"
        return Request(
            method.upper(), label, address, query, headers, auth, json, scope.parse(step.form, f"{key}.form")
        )


def _polling(step: Step, key: str, scope: Scope) -> Polling | None:
    if step.until is None:
        if idle := step.model_fields_set & {"every", "within"}:
            raise ValueError(f'"{min(idle)}" is for polling, so the step needs "until" too.')
        return None
    if step.at_most_once or step.callback:
        raise ValueError('"until" repeats the call, so it cannot go with "at_most_once" or "callback".')
    every, within = (timedelta(milliseconds=to_millis(span)) for span in (step.every, step.within))
    if not every or not within:
        raise ValueError('"every" and "within" must be longer than zero.')
    return Polling(scope.condition(step.until, f"{key}.until", _OF_AN_ANSWER), every, within)


def _check_length(steps: list[Step]) -> None:
    """Each poll is a step and a sleep, and a job that had too many of those would fail halfway."""
    polls = sum(-(-to_millis(step.within) // to_millis(step.every)) for step in steps if step.until is not None)
    if polls > MAX_POLLS:
        raise ValueError(
            f'Its steps could poll {polls:,} times; the limit is {MAX_POLLS:,}. Raise "every" or lower "within".'
        )


def _callback_values(ticket: Ticket, *, with_url: bool) -> dict[str, str]:
    try:
        return {"source": ticket.source, "serial": ticket.serial, "url": ticket.url if with_url else ""}
    except InturnError as error:
        raise Fail(str(error)) from None
