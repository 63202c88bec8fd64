"""The dashboard: static files, and one read-only route that sums the app up."""

from inturn.http.dashboard.overview import Lookout, Overview, overview_router
from inturn.http.dashboard.page import page_router

__all__ = ["Lookout", "Overview", "overview_router", "page_router"]
