"""Events from outside: what a hook's or a subscription's function is given, what it returns, and who may call it."""

from inturn.hooks.actions import Deliver, Reply, Submit
from inturn.hooks.request import Request
from inturn.hooks.verifiers import GitHub, Hmac, Slack, StandardWebhooks, Stripe, Unverified, Verified, Verifier
from inturn.hooks.wechat import WeChat

__all__ = [
    "Deliver",
    "GitHub",
    "Hmac",
    "Reply",
    "Request",
    "Slack",
    "StandardWebhooks",
    "Stripe",
    "Submit",
    "Unverified",
    "Verified",
    "Verifier",
    "WeChat",
]
