"""A WeChat official account that sends each user a picture two minutes after their last message.

    export WECHAT_TOKEN=any-text
    inturn dev examples.picture_later:app

In the account's server settings, give that token and the URL <your host>/hooks/wechat. For the safe mode, set
WECHAT_AES_KEY to the EncodingAESKey too. With no account, play WeChat from another terminal, with the same token:

    python -m examples.picture_later 1000 http://127.0.0.1:8000

That shakes hands, and then 1,000 users write in, some of them twice. Some messages are delivered again, as WeChat does
when an answer is slow. Each user gets one picture, and would get another for writing again after it.
"""

import asyncio
import os
import sys
import time
from hashlib import sha1
from itertools import count
from xml.sax.saxutils import escape

import httpx

from inturn import App, Context, Retry
from inturn.hooks import Reply, Request, Submit, WeChat

QUIET_SECONDS = 120

app = App("account")
wechat = WeChat(secret_env="WECHAT_TOKEN", aes_key_env="WECHAT_AES_KEY" if "WECHAT_AES_KEY" in os.environ else None)


@app.job(timeout="10s", retry=Retry(attempts=5), expires="1h")
async def send_picture(ctx: Context, picture: str) -> None:
    # A real account would call WeChat's customer service API here.
    ctx.log.info("picture_sent", user=ctx.key, picture=picture)


@app.hook("wechat", verify=wechat)
async def on_message(request: Request) -> Submit | Reply | None:
    """The verifier has answered the handshake, checked the signature and decrypted the message."""
    user, sent = request.field("FromUserName"), int(request.field("CreateTime"))
    if request.field("Event") == "subscribe":
        greeting = "Write to us, and we will send you a picture."
        answer = xml(ToUserName=user, FromUserName=request.field("ToUserName"), CreateTime=sent, Content=greeting)
        return Reply(answer, content_type="application/xml")
    if request.field("MsgType") != "text":
        return None
    args = {"picture": f"{request.field('Content')}.jpg"}
    # Each message moves the pending job. One that WeChat delivers again changes nothing, as its MsgId is known.
    return Submit(send_picture, key=user, args=args, debounce=QUIET_SECONDS)


def xml(**fields: object) -> str:
    """A message in WeChat's form. It is text unless it says otherwise."""
    elements = (f"<{name}>{escape(str(value))}</{name}>" for name, value in ({"MsgType": "text"} | fields).items())
    return f"<xml>{''.join(elements)}</xml>"


# The rest plays WeChat.


def signed_query() -> dict[str, str]:
    timestamp, nonce = str(int(time.time())), os.urandom(4).hex()
    signature = sha1("".join(sorted([os.environ["WECHAT_TOKEN"], timestamp, nonce])).encode()).hexdigest()
    return {"signature": signature, "timestamp": timestamp, "nonce": nonce}


async def main(users: int, api: str) -> None:
    message_ids, waiting = count(time.time_ns()), iter(range(users))
    async with httpx.AsyncClient(base_url=api, timeout=30, trust_env=False) as http:
        handshake = await http.get("/hooks/wechat", params=signed_query() | {"echostr": "hello"})
        if handshake.text != "hello":
            sys.exit(f"The handshake failed: {handshake.text}")

        async def write(user: str, text: str, deliveries: int) -> None:
            fields = {"FromUserName": user, "CreateTime": int(time.time()), "Content": text, "MsgId": next(message_ids)}
            for _ in range(deliveries):
                (await http.post("/hooks/wechat", params=signed_query(), content=xml(**fields))).raise_for_status()

        async def chat() -> None:
            for number in waiting:
                await write(f"user-{number}", "hello", deliveries=3 if number % 7 == 0 else 1)
                if number % 10 == 0:
                    await write(f"user-{number}", "cats", deliveries=1)

        await asyncio.gather(*(chat() for _ in range(20)))
    print(f"{users} users wrote in. Their pictures follow in {QUIET_SECONDS} s.")


if __name__ == "__main__":
    asyncio.run(
        main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2] if sys.argv[2:] else "http://127.0.0.1:8000")
    )
