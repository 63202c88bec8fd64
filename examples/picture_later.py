"""An account sends each user a picture two minutes after their last message.

    inturn dev examples.picture_later:app

and in another terminal, with the INTURN_URL that it prints:

    python -m examples.picture_later 5000

That plays 5,000 users who write in at once, some of them twice. Each gets one picture, and would get
another for writing again after it.
"""

import asyncio
import sys
from typing import Any
from uuid import uuid4

from inturn import App, Client, Context, Retry

app = App("account")


@app.job(timeout="10s", retry=Retry(attempts=5), expires="1h")
async def send_picture(ctx: Context, picture: str) -> None:
    # A real provider would be given ctx.idempotency_key, so that a retry cannot send the picture twice.
    ctx.log.info("picture_sent", user=ctx.key, picture=picture)


async def on_message(client: Client, user: str, session: dict[str, Any], text: str, seconds: float = 120) -> None:
    """What the account's web handler does, with the user's session. It returns once the broker has the job."""
    # An id runs once, so a message that comes after the picture was due begins a visit with a new id.
    now = client.clock() / 1000
    if now >= session.get("due", 0):
        session["visit"] = uuid4().hex
    session["due"] = now + seconds
    # Within a visit, the same id with replace=True moves the pending job.
    args = {"picture": f"{text}.jpg"}
    await client.submit("send_picture", key=user, id=session["visit"], args=args, delay=seconds, replace=True)


async def main(users: int, seconds: float) -> None:
    async with Client(app.name) as client:

        async def chat(number: int) -> None:
            session: dict[str, Any] = {}
            await on_message(client, f"user-{number}", session, "hello", seconds)
            if number % 10 == 0:
                await on_message(client, f"user-{number}", session, "cats", seconds)

        await asyncio.gather(*map(chat, range(users)))
    print(f"{users} users wrote in. Their pictures follow in {seconds:g} s.")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000, float(sys.argv[2]) if sys.argv[2:] else 120))
