"""The dashboard: static files, and one read-only route that sums the app up."""

from inturn.http.dashboard.overview import Overview, OverviewReader, overview_router
from inturn.http.dashboard.page import page_router

__all__ = ["Overview", "OverviewReader", "overview_router", "page_router"]
