"""What a chaos job does: a string with one letter for each of its steps."""

QUICK = "q"
SLOW = "s"
OUTLASTS_LEASE = "L"
IN_THREAD = "t"
AT_MOST_ONCE = "o"
FAILS_ONCE = "f"
AFTER_SLEEP = "z"
AFTER_CALLBACK = "c"

SLEEP_MS = 300

# Beside the jobs with a plan there are generated ones: one for so many, with this unit of time in seconds.
GENERATED_EVERY = 50
GENERATED_UNIT = 0.05
GENERATED_KEY = "generated-"

MISTAKE_KEY = "mistake-"
# The mistakes that end with their own job's failure. The others must succeed.
FAILING_MISTAKES = ("hang_a_thread", "leak", "exit_in_a_task")

SCHEDULE_KEY = "schedule"
FIRING = "qq"

# The weight of each plan in the load.
MIX = {
    "qq": 600,
    "qqq": 300,
    "qsq": 20,
    "qLq": 1,
    "qtq": 20,
    "qoq": 10,
    "qfq": 15,
    "qzq": 20,
    "qcq": 15,
}
