from .settings import Settings as Settings
from .worker import Worker as Worker
