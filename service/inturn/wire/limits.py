"""Every stated limit. docs/limits.md lists them for users."""

MB = 1024 * 1024

MAX_BODY = MB
MAX_DEPTH = 64
# AMQP routing keys hold no more.
MAX_KEY_BYTES = 255
MAX_ID_BYTES = 255
MAX_NAME_BYTES = 128
MAX_TENANT_BYTES = 128
MAX_META_BYTES = 4_096
# Half a message, so that an outcome still fits one when it is passed on as another job's argument.
MAX_RESULT = MB // 2
MAX_STEPS = 10_000
MAX_STEP_BYTES = 8 * MB
MAX_CHILDREN = 10_000
MAX_CHILD_WAITS = 100_000
MAX_KEY_STATE = 64_000
MAX_SIGNAL = 64_000
MAX_SIGNALS = 1_000
# Of all that one job is sent: signals, callbacks and its children's outcomes.
MAX_SIGNAL_BYTES = 16 * MB
MAX_STREAM = 1_000
MAX_STREAM_BYTES = 8 * MB
MAX_CHECKPOINT_BYTES = 16_000
MAX_PROGRESS_CHARS = 200
MAX_DELAY_MS = 366 * 86_400_000
# An error and its traceback travel in headers, which must all fit one 128 KB frame.
MAX_ERROR_CHARS = 2_000
MAX_TRACEBACK_CHARS = 12_000
MAX_RESUME_BYTES = 48_000
# A list shows no result larger than this; the job's own status does.
LISTED_RESULT_CHARS = 1_000
LISTED_STEPS = 50
ARCHIVED_STEPS = 1_000
ARCHIVED_STEP_RESULT_CHARS = 64_000
UNKNOWN_JOB_GRACE_MS = 10 * 60_000

# The rest are per partition.
MAX_SCHEDULED = 1_000_000
REMEMBERED_IDS = 50_000
REMEMBERED_MINUTES = 24 * 60
KEPT_RESULT_BYTES = 4 * MB
DELAYED_LABEL_BYTES = 2 * MB
MAX_WATCHERS_PER_JOB = 100
MAX_INQUIRIES = 100_000
MAX_PAUSED_KEYS = 250_000
# Schedules that were made at run time, and instances of campaigns.
MAX_MEMOS = 200_000
MAILBOX_BYTES = 64 * MB
EARLY_SIGNAL_BYTES = 16 * MB
KEY_STATE_BYTES = 64 * MB
MAX_WAITERS_PER_MAILBOX = 100
CALLBACK_KEPT_MS = 10 * 60_000
MAX_PAGE = 1_000
