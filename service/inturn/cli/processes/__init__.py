"""The commands that run until they are stopped or done: `worker`, `api`, `dev`, `demo` and `loadtest`."""
