"""What goes wrong. Each fault gets the simulation, a worker to hit, and how long to last."""

from functools import partial


def crash(sim, member, seconds):
    member.kill(broker_learns=sim.random.choice((0, 0, seconds)), lands_after=sim.random.choice((None, 0)))
    sim.world.after(sim.random.uniform(0, seconds), sim.join)


def join(sim, member, seconds):
    if len(sim.living) < 4:
        sim.join()


def deploy(sim, member, seconds):
    member.leave()
    sim.world.after(sim.random.choice((0, seconds)), sim.join)


def freeze(sim, member, seconds):
    member.freeze(seconds)
    if sim.random.random() < 0.3:
        for link in member.links:
            sim.world.after(seconds / 2, link.cut)


def stall_channel(sim, member, seconds):
    channels = [channel for link in member.links for channel in link.channels]
    for channel in sim.random.sample(channels, min(len(channels), 2)):
        sim.random.choice((channel.up, channel.down)).stall(seconds)


def stall_control(sim, member, seconds):
    """Owners are slow to read their control queues, just when the runs of a leaving worker report there."""
    deploy(sim, member, 0)

    def stall():
        for link in sim.network.links:
            for channel in consuming(link, ".control."):
                channel.down.stall(seconds)

    sim.world.after(sim.random.uniform(0.2, 0.8), stall)


def stall_link(sim, member, seconds):
    for link in member.links:
        link.stall(seconds)


def partition(sim, member, seconds):
    sim.network.shut_out(member.process, seconds)
    for link in member.links:
        link.cut(client_learns=sim.random.uniform(0, seconds), broker_learns=sim.random.uniform(0, seconds))


def drop_with_late_publishes(sim, member, seconds):
    _drop_late(sim, member.links, seconds)


def drop_client(sim, member, seconds):
    _drop_late(sim, sim.network.links_of(sim.client_process), seconds)


def lose_acks(sim, member, seconds):
    """The others take the worker for dead and get in line, while it goes on. Its last acks die with its connection."""
    for link in member.links:
        link.loses_acks = True
        silence(link, seconds + 2)
        sim.world.after(seconds + 2, link.cut)


def depose(sim, member, seconds):
    """Its node is cut off from the cluster. Each queue finds that out at a moment of its own."""
    for link in member.links:
        silence(link, seconds + 2)
        for channel in consuming(link, ".journal.", ".control.", ".jobs."):
            if ".journal." in channel.queue_name or sim.random.random() < 0.5:
                sim.world.after(sim.random.uniform(0, 2), partial(channel.depose, seconds + 2))


def delay_returns(sim, member, seconds):
    """From now on a policy delays what the journals' owners give back."""
    sim.network.delay_returns(min(seconds, 2))
    sim.random.choice((crash, deploy))(sim, member, seconds)


def restart_broker(sim, member, seconds):
    sim.network.restart(seconds / 2)


def alarm(sim, member, seconds):
    sim.network.alarm(seconds)


def consuming(link, *kinds):
    return [channel for channel in link.channels if any(kind in channel.queue_name for kind in kinds)]


def silence(link, seconds):
    for channel in consuming(link, ".workers."):
        channel.up.stall(seconds)


def _drop_late(sim, links, seconds):
    for link in links:
        link.stall(0.3, down=False)
        sim.world.after(0.29, partial(link.cut, lands_after=sim.random.uniform(0, seconds)))


ALL = (
    crash,
    join,
    deploy,
    freeze,
    stall_channel,
    stall_control,
    stall_link,
    partition,
    drop_with_late_publishes,
    drop_client,
    lose_acks,
    depose,
    delay_returns,
    restart_broker,
    alarm,
)
