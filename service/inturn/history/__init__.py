"""The optional archive of ended jobs and operators' actions.

    machine -> journal -> `<app>.history` -> one worker -> its writer process -> SQLite or PostgreSQL

A record is committed with the change that it tells of, and leaves the queue only once the database has it. It may
so come twice, and its key, time and serial keep it from being stored twice. Only `settings` is cheap to import.
"""
