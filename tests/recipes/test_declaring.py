import pytest

from inturn import App, Page, Retry


def source(cursor, size, firing):
    return Page([])


def generator(cursor, size, firing):
    yield 1


async def upgrade(version: str): ...


async def stranger(): ...


def campaign(app, handler=lambda item: None, **options):
    app.campaign(**{"name": "remind", "source": source} | options)(handler)


def rollout(app, **options):
    app.rollout("firmware", upgrade, **{"source": source, "key": str} | options)


MISTAKES = {
    "not a valid hour": lambda app: app.schedule("a", upgrade, cron="0 25 * * *"),
    'Did you mean "Europe/Paris"': lambda app: app.schedule("a", upgrade, cron="@daily", timezone="Europe/Pariss"),
    "Put @app.job on it": lambda app: app.schedule("a", stranger, cron="@daily"),
    'Schedule "a".*Did you mean "upgrade"': lambda app: app.schedule("a", "upgrde", cron="@daily"),
    'Schedule "a".*"version" is missing': lambda app: app.schedule("a", upgrade, cron="@daily"),
    "already has a schedule, campaign or rollout": lambda app: (campaign(app), campaign(app)),
    "has 4 fields": lambda app: campaign(app, cron="* * * *"),
    "No time zone named": lambda app: campaign(app, timezone="Mars"),
    "soon": lambda app: campaign(app, timeout="soon"),
    "no UTC offset": lambda app: campaign(app, expires="2030-01-01T08:00"),
    "batch must be": lambda app: campaign(app, batch=0),
    "batch may be at most 5,000": lambda app: campaign(app, batch=5001),
    "must be a list of items": lambda app: campaign(app, upgrade, batch=10),
    "page_size must be": lambda app: campaign(app, page_size=0),
    "abort_above takes a whole number, or a share": lambda app: campaign(app, abort_above=0.02),
    "takes no retry=": lambda app: campaign(app, at_most_once=True, retry=Retry(attempts=2)),
    r"function of \(cursor, size, firing\)": lambda app: campaign(app, source=lambda cursor: Page([])),
    "is a generator": lambda app: campaign(app, source=generator),
    "needs a parameter for the item": lambda app: campaign(app, lambda: None),
    'cannot fill "text"': lambda app: campaign(app, lambda user, text: None),
    "must grow": lambda app: rollout(app, waves=["50%", "10%"]),
    "A wave takes": lambda app: rollout(app, waves=["150%"]),
    "key= takes a function": lambda app: rollout(app, key="name"),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_with_its_cause_before_any_worker_runs(cause):
    app = App("school")
    app.job(upgrade)
    with pytest.raises((ValueError, TypeError), match=cause):
        MISTAKES[cause](app)
        app.check()
