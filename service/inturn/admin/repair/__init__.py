"""Making a damaged journal usable again."""

from inturn.admin.repair.procedure import Repaired, RepairRefused, repair

__all__ = ["RepairRefused", "Repaired", "repair"]
