"""Replay with one safeguard taken out. If the generated jobs passed these, they would prove nothing."""

from unittest.mock import patch


def arguments_unchecked():
    return patch("inturn.runner.digests.agree", lambda recorded, asked: True)


def endings_in_the_order_of_the_calls():
    return patch("inturn.runner.replay.in_order", lambda events: sorted(events, key=lambda e: (e[2].made, e[1])))


MUTANTS = {"arguments": arguments_unchecked, "order": endings_in_the_order_of_the_calls}
