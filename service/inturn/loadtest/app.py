"""What the load test's workers load."""

import os

from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

app = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE]).build()
