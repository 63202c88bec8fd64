from inturn import Page


def numbers(count, reads=None):
    """A source of the numbers below `count`. It adds each cursor to `reads`."""

    async def source(cursor: int | None, size: int, firing):
        if reads is not None:
            reads.append(cursor)
        end = min((cursor or 0) + size, count)
        return Page(range(cursor or 0, end), next=end if end < count else None)

    return source


def counts(status):
    assert status.sent + status.failed + status.retrying + status.skipped + status.pending == status.audience
    assert min(status.sent, status.failed, status.retrying, status.skipped, status.pending) >= 0
    return status.state, status.sent, status.failed, status.skipped


async def finish(client, name, args=None):
    await client.campaign(name).run(args)
    return await client.campaign(name).wait("60s")


async def status_if(campaign, condition):
    status = await campaign.status()
    counts(status)
    return status if condition(status) else None
