"""The page of known failures."""

from itertools import groupby

from components.doctor import catalogue

_INTRODUCTION = """\
# Troubleshooting

When a run fails, `pulumi up` and `trainup status` show the rank that failed first, and add the cause and the remedy if
it is one of those below. `trainup diagnose` does the same for any log, from any launcher, with no stack:

```sh
trainup diagnose node-0.log node-1.log.gz
kubectl logs my-pod | trainup diagnose
```

It exits with 0 when it names a cause, with 1 when the failure is unknown or there is none, and with 2 when a file
cannot be read. `--json` gives the same as data. Logs may be of any size, gzipped, coloured, or in UTF-8 or UTF-16.

Within a log, the earliest cause counts; between logs, that of the first one given. A *symptom* is named only when
nothing better is found, and an *echo* never is.

This page is generated from `components/doctor/failures/` by `make docs`.
"""


def page() -> str:
    parts = [_INTRODUCTION]
    for group, failures in groupby(catalogue.failures(), lambda failure: failure.group):
        parts.append(f"## {group}\n")
        for failure in failures:
            level = f" ({failure.level.name.lower()})" if failure.level else ""
            signs = ", ".join(dict.fromkeys(f"`{sign.text.strip()}`" for sign in failure.signs))
            parts.append(f"### {failure.id}{level}\n\n{failure.cause} {failure.remedy}\n")
            parts.append(f"Signs: {signs}. Source: {failure.source}\n")
    return "\n".join(parts)
