"""Kubernetes' way of writing amounts: 500m, 2Gi, 1e3."""

import re
from decimal import Decimal

_FACTORS = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d{1,2})?|\.\d+)([a-zA-Z]{0,2})")


def parse(value: object) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value))
    if found is None or found[2] not in _FACTORS:
        return None
    return Decimal(found[1]) * _FACTORS[found[2]]


def size(count: int) -> str:
    """As the API server would write it back, so that a diff shows no false change."""
    for unit in ("Pi", "Ti", "Gi", "Mi", "Ki", "P", "T", "G", "M", "k"):
        if count and count % _FACTORS[unit] == 0:
            return f"{count // _FACTORS[unit]}{unit}"
    return str(count)


def cpus(count: float) -> str:
    thousandths = max(1, round(count * 1000))
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
