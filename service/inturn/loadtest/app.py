"""What the load test's workers load."""

import os

from inturn.loadtest.blueprint import BLUEPRINT_VARIABLE, Blueprint

app = Blueprint.model_validate_json(os.environ[BLUEPRINT_VARIABLE]).build()
