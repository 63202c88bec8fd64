"""What users write against: `App` and its decorators, `Context`, `Retry` and the errors of a job."""
