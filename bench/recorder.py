"""The load test's recorder, loaded by its path because the peers' environment has no inturn."""

from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

_spec = spec_from_file_location("recorder", Path(__file__).parent.parent / "service/inturn/loadtest/recorder.py")
assert _spec and _spec.loader
_recorder = module_from_spec(_spec)
_spec.loader.exec_module(_recorder)

ROW = _recorder.ROW
FLEET_STEPS = _recorder.FLEET_STEPS
instant_step = _recorder.instant_step
device_step = _recorder.device_step
blocking_device_step = _recorder.blocking_device_step
