"""What a check has to say."""

from typing import Literal

from pydantic import BaseModel, computed_field

Level = Literal["ok", "not_checked", "warning", "fault"]


class Finding(BaseModel):
    check: str
    level: Level
    message: str
    remedy: str | None = None


class Report(BaseModel):
    app: str
    findings: list[Finding]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def healthy(self) -> bool:
        return all(finding.level != "fault" for finding in self.findings)


def ok(check: str, message: str) -> Finding:
    return Finding(check=check, level="ok", message=message)


def not_checked(check: str, why: str, remedy: str | None = None) -> Finding:
    return Finding(check=check, level="not_checked", message=why, remedy=remedy)


def warning(check: str, message: str, remedy: str) -> Finding:
    return Finding(check=check, level="warning", message=message, remedy=remedy)


def fault(check: str, message: str, remedy: str) -> Finding:
    return Finding(check=check, level="fault", message=message, remedy=remedy)


def listed(items: list[str] | list[int], most: int = 5) -> str:
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most} more" if len(items) > most else "")
