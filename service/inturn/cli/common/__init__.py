"""What all commands share: finding the app, reading arguments, printing, and exit codes.

A command is a function, async or not. One that talks to a running app has the keyword parameter
`target: Target = DEFAULT_TARGET`. It prints through `output`, returns None or an `Exit`, and raises `CommandError` or
any other of inturn's errors.
"""
