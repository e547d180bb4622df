"""The file that `--json` writes: the record of a run, or of several on one machine."""

import json

_FIELDS = ("machine", "versions", "libraries", "results", "groups", "wrong", "skipped")


def read(path):
    try:
        record = json.loads(path.read_text())
        return {field: record[field] for field in _FIELDS}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a file that --json wrote: {error!r}") from error


def write(path, record):
    """All at once, since a run may be killed at any time."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps(record, indent=1) + "\n")
    draft.replace(path)


def merged(records):
    """One record, in which each workload has its last outcome."""
    outcomes = {}
    for record in records:
        outcomes |= {each["workload"]: ("results", each) for each in record["results"]}
        outcomes |= {name: (field, why) for field in ("wrong", "skipped") for name, why in record[field].items()}

    def listed(field):
        return {name: outcome for name, (kind, outcome) in outcomes.items() if kind == field}

    return {
        "machine": records[-1]["machine"],
        "versions": {name: version for each in records for name, version in each["versions"].items()},
        "libraries": list(dict.fromkeys(name for each in records for name in each["libraries"])),
        "results": list(listed("results").values()),
        "groups": records[-1]["groups"],
        "wrong": listed("wrong"),
        "skipped": listed("skipped"),
    }
