"""An account sends each user a picture two minutes after their last message.

    inturn dev examples.picture_later:app

and in another terminal, with the INTURN_URL that it prints:

    python -m examples.picture_later 5000

That plays 5,000 users who write in at once, some of them twice. Each gets one picture.
"""

import asyncio
import sys
from uuid import uuid4

from inturn import App, Client, Context, Retry

app = App("account")


@app.job(timeout="10s", retry=Retry(attempts=5), expires="1h")
async def send_picture(ctx: Context, picture: str) -> None:
    # A real provider would be given ctx.idempotency_key, so that a retry cannot send the picture twice.
    ctx.log.info("picture_sent", user=ctx.key, picture=picture)


async def on_message(client: Client, user: str, visit: str, text: str, delay: str = "2m") -> None:
    """What the account's web handler does. It returns as soon as the broker has the job."""
    # The same id with replace=True moves the pending job. An id runs once, so each visit has its own.
    args = {"picture": f"{text}.jpg"}
    await client.submit("send_picture", key=user, id=f"picture-{visit}", args=args, delay=delay, replace=True)


async def main(users: int, delay: str) -> None:
    visit = uuid4().hex
    async with Client(app.name) as client:

        async def chat(number: int) -> None:
            await on_message(client, f"user-{number}", visit, "hello", delay)
            if number % 10 == 0:
                await on_message(client, f"user-{number}", visit, "cats", delay)

        await asyncio.gather(*map(chat, range(users)))
    print(f"{users} users wrote in. Their pictures follow in {delay}.")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2] if sys.argv[2:] else "2m"))
