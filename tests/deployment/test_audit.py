import hashlib
import json

import pytest

from flwr_cardio.api import site
from flwr_cardio.deployment.site.audit import AuditLog
from flwr_cardio.errors import DeploymentError
from flwr_cardio.plugin.protocol import Reply, disclose


@pytest.fixture
def file(tmp_path):
    for number in range(4):
        AuditLog(tmp_path / "audit.jsonl").append("note", {"number": number, "text": "a\nb" * 30_000})
    return tmp_path / "audit.jsonl"


def numbers(file):
    return [entry["number"] for _, entry in AuditLog(file).entries()]


def test_it_records_every_request_and_all_that_was_sent(study):
    def record(name, message, deliver):
        reply = deliver(message)
        replies.extend([reply] * (name == "south"))
        return reply

    replies = []
    study.agree().run(meddle=record)
    lines = study.sites["south"].audit_file.read_bytes().splitlines(keepends=True)
    entries = list(map(json.loads, lines))
    assert [entry["event"] for entry in entries] == ["request", "approved", *["received", "sent"] * len(replies)]
    assert [entry["previous"] for entry in entries[1:]] == [hashlib.sha256(line).hexdigest() for line in lines[:-1]]
    on_the_wire = [upload for reply in replies for upload in disclose(reply.content, Reply)[1]]
    assert [each["sha256"] for each in study.uploads("south")] == [hashlib.sha256(u).hexdigest() for u in on_the_wire]


@pytest.mark.parametrize(
    "alter",
    [
        lambda lines: [lines[0], lines[1].replace(b'"number": 1', b'"number": 7'), *lines[2:]],
        lambda lines: [*lines[:3], lines[3].replace(b'"number": 3', b'"number": 7')],
        lambda lines: lines[1:],
        lambda lines: [lines[0], *lines[2:]],
        lambda lines: [lines[0], lines[2], lines[1], lines[3]],
        lambda lines: lines[:3],
        lambda lines: [],
    ],
    ids=["edited", "last edited", "first gone", "one gone", "swapped", "last gone", "emptied"],
)
def test_any_change_shows_even_after_more_is_written(file, alter):
    file.write_bytes(b"".join(alter(file.read_bytes().splitlines(keepends=True))))
    for _ in range(2):
        with pytest.raises(DeploymentError, match="was altered"):
            numbers(file)
        AuditLog(file).append("note", {"number": 4})


def test_a_crash_while_writing_is_no_alteration(file):
    head = file.with_suffix(".head").read_bytes()
    AuditLog(file).append("note", {"number": 4})
    file.with_suffix(".head").write_bytes(head)
    with file.open("ab") as torn:
        torn.write(b'{"format": 1, "ti')
    assert numbers(file) == [0, 1, 2, 3, 4]
    AuditLog(file).append("note", {"number": 5})
    assert numbers(file) == [0, 1, 2, 3, 4, 5]


def test_a_head_kept_elsewhere_shows_a_log_that_was_rewritten(study):
    north = study.sites["north"]
    head = site.audit(north.path).head
    site.request(north.path)
    assert site.audit(north.path, head).head != head
    for file in north.path.glob("audit.*"):
        file.unlink()
    site.request(north.path)
    with pytest.raises(DeploymentError, match="rewritten"):
        site.audit(north.path, head)
