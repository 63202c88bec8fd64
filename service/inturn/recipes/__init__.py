"""Features built from jobs rather than into the machine: schedules, campaigns, rollouts, events, webhooks.

This is their implementation. The how-to page `docs/recipes.md` shares only the name.
"""

from inturn.app.app import App
from inturn.app.definitions import JobDefinition
from inturn.recipes import calendar, campaigns, schedules, webhooks


def internal_jobs(app: App) -> dict[str, JobDefinition]:
    manifest = calendar.manifest_of(app)
    jobs = calendar.jobs(manifest) | schedules.jobs(app, manifest) | webhooks.jobs(app)
    if app.subscriptions:
        # It brings the client and aio-pika with it, which every other runner process is smaller without.
        from inturn.recipes import subscriptions

        jobs |= subscriptions.jobs(app)
    for definition in app.campaigns.values():
        jobs |= campaigns.jobs(definition)
    return jobs
