"""Jobs, their meta, actions, and the parts of large messages."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None

Name = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "inturn_jobs",
        *_primary(app=Name, key=Name, at=BigInteger, serial=BigInteger),
        *_required(id=Text, job=Name, state=Name),
        Column("tenant", Name),
        Column("submitter", Name),
        *_required(summary=Text),
        Column("whole", Text),
    )
    op.create_index("inturn_jobs_by_time", "inturn_jobs", ["app", "at", "serial"])
    op.create_index("inturn_jobs_by_job", "inturn_jobs", ["app", "job", "at", "serial"])
    for column, test in (("state", "<> 'succeeded'"), ("tenant", "IS NOT NULL"), ("submitter", "IS NOT NULL")):
        where, columns = text(f"{column} {test}"), ["app", column, "at", "serial"]
        op.create_index(f"inturn_jobs_by_{column}", "inturn_jobs", columns, sqlite_where=where, postgresql_where=where)
    op.create_table(
        "inturn_job_meta",
        *_primary(digest=BigInteger, at=BigInteger, serial=BigInteger, key=Name),
        *_required(app=Name),
    )
    op.create_index("inturn_job_meta_by_time", "inturn_job_meta", ["app", "at"])
    op.create_table(
        "inturn_actions",
        *_primary(app=Name, key=Name, at=BigInteger, serial=BigInteger),
        *_required(action=Text),
        Column("actor", Text),
        Column("token", Name),
        *_required(summary=Text),
    )
    op.create_index("inturn_actions_by_time", "inturn_actions", ["app", "at", "serial"])
    op.create_index("inturn_actions_by_token", "inturn_actions", ["app", "token"], unique=True)
    op.create_table(
        "inturn_parts", *_primary(app=Text, message=Text, number=Integer), *_required(at=BigInteger, body=LargeBinary)
    )


def _primary(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True) for name, kind in kinds.items()]


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]
