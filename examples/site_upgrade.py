"""A site's upgrade: one switch as a canary, an approval, and then the rest, two for each rack and one for each pair.

    inturn dev examples.site_upgrade:app

and in another terminal:

    inturn submit upgrade_site ams version=2.10 --id change-1
    inturn status ams
    inturn signal ams change-1 approve by=ann
    inturn limits
    inturn status ams-core-1

The switches are simulated. Each remembers its version, so a second run passes over those that have it.
"""

import asyncio

from pydantic import BaseModel

from inturn import App, Context, Fail, current

app = App("network")

rack = app.limit("rack", concurrency=2, by="switch.rack")
pair = app.limit("pair", concurrency=1, by="switch.pair")


class Switch(BaseModel):
    name: str
    rack: str
    pair: str | None = None


@app.step
async def list_switches(site: str) -> list[Switch]:
    """In place of an inventory."""
    access = [Switch(name=f"{site}-access-{number}", rack=f"{site}-r{number % 2}") for number in range(1, 8)]
    core = [Switch(name=f"{site}-core-{number}", rack=f"{site}-r{number + 1}", pair=site) for number in (1, 2)]
    return access + core


@app.step(timeout="20m")
async def flash(switch: str, version: str) -> None:
    await asyncio.sleep(1)
    if version.endswith("-bad"):
        raise Fail(f"{switch} rejected image {version}.")
    current().log.info("flashed", version=version)


@app.job(limits=[rack, pair])
async def upgrade_switch(ctx: Context, switch: Switch, version: str) -> bool:
    """Whether it needed the upgrade."""
    if await ctx.state.get("version") == version:
        return False
    await flash(switch.name, version)
    await ctx.sleep("2s")  # the reboot
    await ctx.state.set("version", version)
    return True


@app.job
async def upgrade_site(ctx: Context, version: str) -> dict[str, list[str]]:
    """A cancel of this job reaches the switches' jobs."""
    canary, *others = await list_switches(ctx.key)
    first = await ctx.submit(upgrade_switch.with_args(canary, version), key=canary.name)
    await first.result()  # if the canary fails, so does the site's job

    approval = await ctx.signal("approve", timeout="3d")
    ctx.log.info("approved", approval=approval)

    rest = await ctx.submit_many({"job": upgrade_switch.with_args(each, version), "key": each.name} for each in others)
    outcomes = await asyncio.gather(*(child.outcome() for child in (first, *rest)))
    return {
        "upgraded": [each.key for each in outcomes if each.result],
        "failed": [each.key for each in outcomes if each.state != "succeeded"],
    }
