from inturn.broker import Dialer


async def test_a_channels_number_rests_before_it_is_used_again_and_stays_within_the_limit(broker):
    """A call that is cancelled closes its channel twice, and the second answer would close the number's next user."""
    link = await Dialer(broker.url, "inturn tests")()
    try:
        connection, numbers = link.connection, []
        connection.negotiated = connection.negotiated._replace(channel_max=4)
        for _ in range(6):
            async with connection.channel(publisher_confirms=False) as channel:
                numbers.append(channel.number)
    finally:
        await link.close()
    assert numbers == [1, 2, 3, 4, 1, 2]
