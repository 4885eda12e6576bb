"""Logs that no program wrote."""

import json

FRAME = {"module": "/opt/app/plugin.so", "offset": "0x1170", "build_id": "a4fecb83"}


def event(**changes):
    usual = {
        "format": 1,
        "time": "2026-03-02T12:00:00.000Z",
        "host": "web1",
        "pid": 7,
        "image": "/opt/app/server",
        "kind": "overflow",
        "action": "audited",
        "frames": [FRAME | {"module": "/lib/libc.so.6"}, FRAME],
        "signature": "00000000000000aa",
    }
    return usual | changes


def lines(*events):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in events)
