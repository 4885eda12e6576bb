"""`secheap events --summary`, its filters, and the forms in which logs arrive."""

import gzip
import json
import lzma
from datetime import UTC, datetime
from pathlib import Path

import pytest
from deploy.systems import read_events, run, succeed

from triage.logs import event, lines

RELEASED = Path(__file__).with_name("released.jsonl")
FLEET = [
    event(time="2026-03-03T00:00:00.000Z", host="web2", count=500, last="2026-03-05T00:00:00.000Z"),
    event(),
    event(),
    event(
        signature="00000000000000bb",
        kind="double-free",
        action="blocked",
        image="C:\\Apps\\Tool.exe",
        host="PC7",
    ),
    event(signature="00000000000000cc", kind="fallback", time="2026-03-01T00:00:00.000Z", count=2, frames=[]),
]


@pytest.fixture
def summary(system, log):
    def of(text, *flags):
        log.write_bytes(text.encode() if isinstance(text, str) else text)
        return run(*system.command, "events", "--summary", *flags, system.path(log))

    return of


def test_each_signature_has_one_row_and_the_most_frequent_comes_first(summary):
    rows = json.loads(summary(lines(*FLEET), "--json").stdout)
    assert [(row["count"], row["hosts"]) for row in rows] == [(502, 2), (2, 1), (1, 1)]
    wanted = {name: event()[name] for name in ("signature", "kind", "image", "frames")}
    wanted |= {"first": "2026-03-02T12:00:00.000Z", "last": "2026-03-05T00:00:00.000Z"}
    assert {name: rows[0][name] for name in wanted} == wanted
    assert summary(lines(*FLEET)).stdout.splitlines()[:10] == [
        "COUNT  HOSTS  KIND         SIGNATURE         ENFORCEMENT  PROGRAM",
        "502    2      overflow     00000000000000aa  stops        server",
        "  image          /opt/app/server",
        "  seen           2026-03-02T12:00:00.000Z to 2026-03-05T00:00:00.000Z",
        "  entry          tolerate=00000000000000aa",
        "  for any build  overflow@plugin.so",
        "",
        "2      1      fallback     00000000000000cc  -            server",
        "  image          /opt/app/server",
        "  seen           2026-03-01T00:00:00.000Z",
    ]


def test_a_row_says_what_enforcement_does(summary):
    text = lines(
        event(containable=True, tolerated=True, count=2), event(signature="b" * 16, containable=False)
    )
    rows = [line.split() for line in summary(text).stdout.splitlines() if line[:1].isdigit()]
    assert [row[4] for row in rows] == ["tolerates", "always-stops"]


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ("--since 2026-03-04", [500]),
        ("--until 2026-03-02T13:00+01:00", [2, 2, 1]),
        ("--since 2026-03-02 --until 2026-03-02T11:59:59.999Z", []),
        ("--kind Double-Free --kind fallback", [2, 1]),
        ("--action blocked", [1]),
        ("--image tool.EXE", [1]),
        ("--image tool", [1]),
        ("--image c:/apps/tool", [1]),
        ("--image too", []),
        ("--image /opt/*", [502, 2]),
        ("--image SERVER", []),
        ("--host web2 --host pc?", [500, 1]),
    ],
)
def test_filters(summary, flags, counts):
    assert [
        row["count"] for row in json.loads(summary(lines(*FLEET), "--json", *flags.split()).stdout)
    ] == counts


def test_an_age_counts_back_from_now(summary):
    text = lines(event(time=datetime.now(UTC).isoformat(), count=3), event(time="2001-01-01T00:00:00.000Z"))
    assert json.loads(summary(text, "--json", "--since", "2h").stdout)[0]["count"] == 3


@pytest.mark.parametrize("flags", ["--since 01/02/2026", "--until 2026-02-30", "--kind overfow"])
def test_a_bad_filter_is_refused_by_name(summary, flags):
    result = summary("", *flags.split())
    assert result.returncode == 2 and all(word in result.stderr for word in flags.split())


def test_damaged_lines_are_counted_and_skipped(summary):
    good = lines(event()).encode()
    bad = [good[:50], b"\xff" + good, good.replace(b"web1", b"w\xffb1"), b'{"format":"1"}', b"x" * 700000]
    result = summary(
        b"\n".join(bad) + b"\n\0\0" + good + b"Mar  2 12:00:00 web1 secheap[7]: " + good, "--json"
    )
    assert (result.returncode, json.loads(result.stdout)[0]["count"]) == (0, 2)
    assert "skipped 5 cut or damaged" in result.stderr


@pytest.mark.parametrize("name", ["\x1b[2J\n\u202e", "$(id)'\"`", "a;*@b", "*", "a:on_violation=log"])
def test_names_stay_text(summary, name):
    frames = [{"module": name, "offset": name, "build_id": name}]
    text = lines(
        event(image=name, frames=frames, count=2),
        event(signature=name, frames=[]),
        event(signature="f" * 16, kind=name),
    )
    output = summary(text, "--json").stdout
    rows = json.loads(output)
    assert output.isascii() and (rows[0]["image"], rows[0]["frames"]) == (name, frames)
    assert [(row["tolerate"], row["tolerate_module"]) for row in rows] == [
        ("00000000000000aa", None),
        (None, None),
        (None, None),
    ]
    table = summary(text).stdout.splitlines()
    assert sum(line[:1].strip() != "" for line in table) == 4 and all(line.isprintable() for line in table)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_long_saved_log_reads_like_a_clean_one(summary, encoding):
    text = lines(*[event(image="/" + "\U0001f600" * 301)] * 900)
    result = summary(text.replace("\n", "\r\n").encode(encoding), "--json")
    assert (result.stdout, result.stderr) == (summary(text, "--json").stdout, "")


def flattened(each):
    """As ConvertTo-Json writes an event of an array, at its default depth."""
    frames = ["@{" + "; ".join(f"{name}={frame[name]}" for name in frame) + "}" for frame in each["frames"]]
    return each | {"frames": frames}


MANY = [*FLEET, *[event(note='"}]\\', image="/é [{")] * 700]
DOCUMENTS = {
    "pretty": lambda: ("\ufeff" + json.dumps(MANY, indent=4)).replace("\n", "\r\n").encode("utf-16-le"),
    "one line": lambda: json.dumps(MANY, ensure_ascii=False).encode("utf-8-sig"),
    "objects": lambda: "".join(json.dumps(each, indent=2) + "\n" for each in MANY),
    "strings": lambda: json.dumps(lines(*MANY).splitlines(), indent=2),
    "wrapped": lambda: json.dumps({"value": MANY, "Count": len(MANY)}, indent=4),
    "flat frames": lambda: json.dumps([flattened(each) for each in MANY], indent=4),
    "joined": lambda: json.dumps(MANY[:1], indent=1) + json.dumps(MANY[1:3]) + "\n" + lines(*MANY[3:]),
}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_a_json_document_reads_like_lines(system, summary, log, form):
    def read(text):
        result = summary(text, "--json")
        return result.stdout, result.stderr, run(*system.command, "symbolize", system.path(log)).stdout

    assert read(DOCUMENTS[form]()) == read(lines(*MANY))


def test_a_single_object_and_a_cut_or_empty_array_are_read_as_far_as_they_go(summary):
    whole = json.dumps([event(), event()], indent=2)
    for text, counts, is_cut in [
        (json.dumps(event(), indent=2), [1], False),
        ("[ ]", [], False),
        (whole[:-1], [2], True),
        (whole[:-40], [1], True),
        ("{\n" + lines(event(), event()), [2], True),
    ]:
        result = summary(text, "--json")
        assert [row["count"] for row in json.loads(result.stdout)] == counts
        assert (result.returncode, "skipped 1 cut" in result.stderr) == (0, is_cut)


def test_a_file_of_something_else_is_refused(summary):
    for text in (summary(lines(*FLEET), "--json").stdout, '"format","time"\r\n"1","2026-03-02"\r\n'):
        result = summary(text)
        assert (result.returncode, result.stdout, "holds no events" in result.stderr) == (1, "", True)


def test_no_log_yet_is_no_error_unless_the_file_was_named(system, log):
    options = {"SECHEAP_OPTIONS": f"log_path='{system.path(log)}':on_violation=abrot"}
    assert succeed(*system.command, "events", env=options) == "No events.\n"
    assert succeed(*system.command, "events", "--summary", "--json", env=options) == "[]\n"
    assert run(*system.command, "events", system.path(log)).returncode == 1


def test_packed_logs_are_read_or_refused_by_name(system, summary):
    text = lines(*FLEET).encode()
    result = summary(gzip.compress(text))
    if system.is_linux:
        assert result.stdout == summary(text).stdout
        result = summary(gzip.compress(text)[:-20])
    assert result.returncode == 1 and "gzip" in result.stderr
    result = summary(lzma.compress(text))
    assert (result.returncode, result.stdout) == (
        1,
        "",
    ) and "events.jsonl' is packed with xz" in result.stderr


def test_standard_input_and_many_files(system, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text(lines(event(host=name)))
    files = sorted(tmp_path.iterdir()) if system.is_linux else [system.path(tmp_path / "*.jsonl")]
    [row] = json.loads(
        succeed(*system.command, "events", "--summary", "--json", *files, "-", input=lines(event()))
    )
    assert (row["count"], row["hosts"]) == (3, 3)
    assert read_events(succeed(*system.command, "events", "--json", "-", input=lines(event()))) == [event()]


def test_a_log_of_the_first_release_opens_whole(system, summary):
    events = read_events(RELEASED.read_text())
    listed = read_events(succeed(*system.command, "events", "--json", system.path(RELEASED)))
    assert listed == sorted(events, key=lambda each: each["time"])
    result = summary(RELEASED.read_text(), "--json")
    rows = {row["signature"]: row for row in json.loads(result.stdout)}
    assert result.stderr == "" and sum(row["count"] for row in rows.values()) == len(events)
    assert rows[events[0]["signature"]]["tolerate_module"] == "overflow@triage_plugin.so"
