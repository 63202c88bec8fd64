from inturn.client.callbacks import CallbacksMixin
from inturn.client.campaigns import CampaignsMixin
from inturn.client.history import HistoryMixin
from inturn.client.keys import KeysMixin
from inturn.client.limits import LimitsMixin
from inturn.client.retries import RetriesMixin
from inturn.client.schedules import SchedulesMixin


class Client(CallbacksMixin, HistoryMixin, KeysMixin, LimitsMixin, CampaignsMixin, RetriesMixin, SchedulesMixin):
    """Submits jobs and asks about them. It reconnects by itself, and resends what was unconfirmed.

    `async with` checks at once that the broker can be reached. Without it the client connects on first
    use, and is ended with `close()`.

    Args:
        app: The app's name.
        url: One or more AMQP URLs, separated by commas. By default INTURN_URL.
        timeout: How long to wait for the broker's confirm, or for a worker's answer.
        history_url: The archive's database. By default INTURN_HISTORY_URL.
    """
