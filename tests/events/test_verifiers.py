"""Calls are signed by each provider's own library, or are the examples that it publishes."""

import json
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import standardwebhooks
import stripe
from slack_sdk.signature import SignatureVerifier
from wechatpy.crypto import WeChatCrypto
from wechatpy.utils import WeChatSigner

from inturn import InturnError
from inturn.hooks import GitHub, Hmac, Reply, Request, Slack, StandardWebhooks, Stripe, Unverified, WeChat

NOW = int(time.time())
SECRET, OTHER = "whsec_bmV3LXNlY3JldC1vZi10aGUtdGVzdA==", "whsec_b2xkLXNlY3JldC1vZi10aGUtdGVzdA=="
AES_KEY, OTHER_AES_KEY, APP_ID = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFG", "Z" * 42 + "A", "wx0123456789abcdef"
EVENT = '{"id": "evt_1", "event_id": "evt_1", "MsgId": "evt_1", "text": "茅台"}'
XML = "<xml><FromUserName>ann</FromUserName><Content><![CDATA[茅台]]></Content><MsgId>evt_1</MsgId></xml>"


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    monkeypatch.setenv("AES_KEY", AES_KEY)


def from_slack(body, secret=SECRET, at=NOW):
    signature = SignatureVerifier(secret).generate_signature(timestamp=str(at), body=body)
    return Request(body, headers={"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(at)})


def from_stripe(body, secret=SECRET, at=NOW):
    header = f"t={at},v1={'0' * 64},v1={stripe.WebhookSignature._compute_signature(f'{at}.{body}', secret)},v0=00"
    assert stripe.WebhookSignature.verify_header(body, header, secret)
    return Request(body, headers={"Stripe-Signature": header})


def from_standard_webhooks(body, secret=SECRET, at=NOW):
    signature = standardwebhooks.Webhook(secret).sign("evt_1", datetime.fromtimestamp(at, UTC), body)
    headers = {"webhook-id": "evt_1", "webhook-timestamp": str(at), "webhook-signature": f"v1a,AAAA {signature}"}
    return Request(body, headers=headers)


def from_hmac_with_timestamp(body, secret=SECRET, at=NOW):
    signature = stripe.WebhookSignature._compute_signature(f"{at}.{body}", secret)
    return Request(body, headers={"X-Signature": signature, "X-Time": str(at), "X-Id": "evt_1"})


def wechat_query(secret=SECRET, at=NOW, *signed_too, name="signature"):
    signer = WeChatSigner()
    signer.add_data(secret, str(at), "1234", *signed_too)
    return {name: signer.signature, "timestamp": str(at), "nonce": "1234"}


def from_wechat(body, secret=SECRET, at=NOW):
    return Request(body, query=wechat_query(secret, at))


def from_wechat_encrypted(body, secret=SECRET, at=NOW, key=AES_KEY, app_id=APP_ID):
    envelope = Request(WeChatCrypto(secret, key, app_id).encrypt_message(body, "1234", str(at)))
    query = wechat_query(secret, at) | {"encrypt_type": "aes", "msg_signature": envelope.field("MsgSignature")}
    return Request(f"<xml><Encrypt>{envelope.field('Encrypt')}</Encrypt></xml>", query=query)


ENCRYPTED = WeChat(secret_env="SECRET", aes_key_env="AES_KEY", app_id=APP_ID)
PROVIDERS = {
    "slack": (Slack(secret_env="SECRET"), from_slack),
    "stripe": (Stripe(secret_env="SECRET"), from_stripe),
    "standard": (StandardWebhooks(secret_env="SECRET"), from_standard_webhooks),
    "hmac": (Hmac(secret_env="SECRET", timestamp_header="X-Time", id_header="X-Id"), from_hmac_with_timestamp),
    "wechat": (WeChat(secret_env="SECRET"), from_wechat),
    "wechat encrypted": (ENCRYPTED, from_wechat_encrypted),
}
each_provider = pytest.mark.parametrize(("verifier", "sign"), PROVIDERS.values(), ids=PROVIDERS)


def verify(verifier, request, at=NOW):
    return verifier.verify(request, at * 1000)


def id_of_the_event(verifier):
    """WeChat's is a digest, which is the same in both of its modes."""
    return verify(WeChat(secret_env="SECRET"), from_wechat(EVENT)).id if isinstance(verifier, WeChat) else "evt_1"


def changed(request, body=None, query=None):
    return Request(body or request.body, headers=request.headers, query=request.query | (query or {}))


@each_provider
def test_a_signed_event_passes_with_its_id_and_takes_no_field_from_the_query(verifier, sign):
    verified = verify(verifier, changed(sign(EVENT), query={"text": "added on the way"}))
    assert (verified.request.field("text"), verified.request.json()["text"]) == ("茅台", "茅台")
    assert verified.id == id_of_the_event(verifier)


@each_provider
def test_an_unsigned_or_wrongly_signed_event_is_refused_with_no_secret_in_the_error(verifier, sign):
    forged = [Request(EVENT), sign(EVENT, OTHER)]
    if sign is not from_wechat:
        signed = sign(EVENT)
        forged.append(changed(signed, signed.body.replace(b"evt_1", b"evt_2").replace(b"<Encrypt>", b"<Encrypt>AAAA")))
    for request in forged:
        with pytest.raises(Unverified) as refusal:
            verify(verifier, request)
        assert SECRET[6:] not in str(refusal.value)


@each_provider
def test_a_timestamp_may_be_five_minutes_off_and_no_more(verifier, sign):
    for offset in (-300, 300):
        assert verify(verifier, sign(EVENT, at=NOW + offset)).id == id_of_the_event(verifier)
    for offset in (-301, 301):
        with pytest.raises(Unverified, match="timestamp"):
            verify(verifier, sign(EVENT, at=NOW + offset))


@each_provider
def test_both_secrets_pass_during_a_rotation(verifier, sign, monkeypatch):
    monkeypatch.setenv("SECRET_PREVIOUS", OTHER)
    assert [verify(verifier, sign(EVENT, secret)).id for secret in (SECRET, OTHER)] == [id_of_the_event(verifier)] * 2


@each_provider
@pytest.mark.parametrize("junk", ["", " ", "é" * 64, "t=,v1=", "9" * 5000, "\udcff"])
def test_junk_in_place_of_a_signature_or_timestamp_is_refused(verifier, sign, junk):
    good = sign(EVENT)
    for name in good.headers.keys() - {"x-id"}:
        with pytest.raises(Unverified):
            verify(verifier, Request(good.body, headers={**good.headers, name: junk}))
    for name in good.query.keys() & {"timestamp", "nonce", "msg_signature"}:
        with pytest.raises(Unverified):
            query = urlencode(good.query | {name: junk}, errors="surrogateescape").encode()
            verify(verifier, Request(good.body, query=query))


def test_slack_gets_its_challenge_back_only_if_it_signed_it():
    slack, body = Slack(secret_env="SECRET"), '{"type": "url_verification", "challenge": "3eZbrw1a"}'
    assert verify(slack, from_slack(body)) == Reply("3eZbrw1a")
    with pytest.raises(Unverified):
        verify(slack, from_slack(body, OTHER))


def test_slacks_check_of_the_certificate_needs_no_signature_and_reaches_no_function():
    slack = Slack(secret_env="SECRET")
    for check in (Request("ssl_check=1&token=x"), from_slack("token=x&ssl_check=1&command=/wipe")):
        assert verify(slack, check) == Reply()
    with pytest.raises(Unverified):
        verify(slack, Request("text=ssl_check=1&command=/wipe"))


def test_wechat_messages_that_share_a_msgid_are_told_apart():
    def id_of(user, second):
        body = f"<xml><FromUserName>{user}</FromUserName><CreateTime>{second}</CreateTime><MsgId>7</MsgId></xml>"
        return verify(WeChat(secret_env="SECRET"), from_wechat(body)).id

    assert id_of("ann", 1) == id_of("ann", 1)
    assert len({id_of("ann", 1), id_of("bob", 1), id_of("ann", 2)}) == 3


def test_slacks_commands_and_interactions_are_forms():
    body = urlencode({"payload": json.dumps({"user": {"id": "U1"}})})
    assert verify(Slack(secret_env="SECRET"), from_slack(body)).request.field("payload.user.id") == "U1"


def test_githubs_published_example_passes(monkeypatch):
    monkeypatch.setenv("SECRET", "It's a Secret to Everybody")
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    request = Request("Hello, World!", headers={"X-Hub-Signature-256": signature, "X-GitHub-Delivery": "72d3"})
    assert verify(GitHub(secret_env="SECRET"), request).id == "72d3"
    with pytest.raises(Unverified):
        verify(GitHub(secret_env="SECRET"), changed(request, b"Hello, World?"))


def test_githubs_ping_is_answered_and_its_form_is_read_as_json():
    def from_github(body, event):
        signature = f"sha256={stripe.WebhookSignature._compute_signature(body, SECRET)}"
        return Request(body, headers={"X-Hub-Signature-256": signature, "X-GitHub-Event": event})

    github = GitHub(secret_env="SECRET")
    assert verify(github, from_github(EVENT, "ping")).status == 200
    assert verify(github, from_github(urlencode({"payload": EVENT}), "push")).request.json() == json.loads(EVENT)


@pytest.mark.parametrize(
    ("options", "signature"),
    [
        # The second case of RFC 4231, and of RFC 2202 for SHA-1.
        ({}, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"),
        ({}, "sha256=5BDCC146BF60754E6A042426089575C75A003F089D2739839DEC58B964EC3843"),
        ({}, "W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM="),
        ({"algorithm": "sha1", "prefix": "v1:", "encoding": "hex"}, "v1:effcdf6ae5eb2fa2d27416d5f184df9c259a7c79"),
    ],
)
def test_a_plain_hmac_passes_in_each_spelling(options, signature, monkeypatch):
    monkeypatch.setenv("SECRET", "Jefe")
    verifier = Hmac(secret_env="SECRET", header="X-Mac", **options)
    request = Request("what do ya want for nothing?", headers={"x-mac": signature})
    assert verify(verifier, request).request.body == request.body
    with pytest.raises(Unverified):
        verify(verifier, changed(request, b"something"))


@pytest.mark.parametrize("verifier", [WeChat(secret_env="SECRET"), ENCRYPTED])
def test_wechat_gets_its_echostr_back_only_if_it_signed_the_handshake(verifier):
    assert verify(verifier, Request(query=wechat_query() | {"echostr": "58374"}, method="GET")) == Reply("58374")
    with pytest.raises(Unverified):
        verify(verifier, Request(query=wechat_query(OTHER) | {"echostr": "58374"}, method="GET"))


def test_wecoms_handshake_is_decrypted():
    echo = from_wechat_encrypted("58374").field("Encrypt")
    query = wechat_query(SECRET, NOW, echo, name="msg_signature") | {"echostr": echo}
    assert verify(ENCRYPTED, Request(query=query, method="GET")) == Reply("58374")


@pytest.mark.parametrize("length", range(0, 40, 3))
def test_wechat_can_read_the_reply_to_an_encrypted_message_under_either_key(length, monkeypatch):
    monkeypatch.setenv("AES_KEY_PREVIOUS", OTHER_AES_KEY)
    text = f"<xml><Content>好{'x' * length}</Content></xml>"
    for key in (AES_KEY, OTHER_AES_KEY):
        verified = verify(ENCRYPTED, from_wechat_encrypted(XML + " " * length, key=key))
        assert verified.request.field("Content") == "茅台"
        reply = verified.wrap_reply(Reply(text))
        signed = [Request(reply.body).field(name) for name in ("MsgSignature", "TimeStamp", "Nonce")]
        assert WeChatCrypto(SECRET, key, APP_ID).decrypt_message(reply.text, *signed) == text
        assert verified.wrap_reply(Reply("success")).text == "success"


def test_a_mini_program_that_sends_json_is_answered_in_json():
    reply = verify(ENCRYPTED, from_wechat_encrypted(EVENT)).wrap_reply(Reply({"ok": True}))
    fields = json.loads(reply.body)
    signed = fields["MsgSignature"], fields["TimeStamp"], fields["Nonce"]
    assert WeChatCrypto(SECRET, AES_KEY, APP_ID).decrypt_message(fields, *map(str, signed)) == '{"ok":true}'


@pytest.mark.parametrize(
    ("verifier", "request_", "cause"),
    [
        (ENCRYPTED, from_wechat(XML), "not encrypted"),
        (ENCRYPTED, from_wechat_encrypted(XML, key=OTHER_AES_KEY), "EncodingAESKey"),
        (ENCRYPTED, from_wechat_encrypted(XML, app_id="wxother"), "another account"),
        (WeChat(secret_env="SECRET"), from_wechat_encrypted(XML), "aes_key_env"),
    ],
)
def test_wechat_settings_that_differ_from_the_accounts_are_named(verifier, request_, cause):
    with pytest.raises(Unverified, match=cause):
        verify(verifier, request_)


def test_two_wechat_events_of_one_second_have_different_ids_and_a_repeat_the_same():
    event = "<xml><FromUserName>ann</FromUserName><CreateTime>1</CreateTime><Event>{}</Event></xml>"
    ids = [verify(WeChat(secret_env="SECRET"), from_wechat(event.format(kind))).id for kind in ("SCAN", "VIEW", "SCAN")]
    assert ids[0] == ids[2] != ids[1]


@pytest.mark.parametrize(
    ("verifier", "variable"), [(ENCRYPTED, "AES_KEY"), (StandardWebhooks(secret_env="SECRET"), "SECRET_PREVIOUS")]
)
def test_a_malformed_secret_is_named_at_start_and_not_shown(verifier, variable, monkeypatch):
    monkeypatch.setenv(variable, "hunter2!")
    with pytest.raises(InturnError, match=variable.removesuffix("_PREVIOUS")) as refusal:
        verifier.check()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("secret", ["whsec_abc", "e3b0c44298fc1c149afbf4c8996fb924", "two words"])
def test_a_secret_in_place_of_its_variable_is_refused_and_not_shown(secret):
    with pytest.raises(ValueError, match="not the secret itself") as refusal:
        Slack(secret_env=secret)
    assert secret not in str(refusal.value)
