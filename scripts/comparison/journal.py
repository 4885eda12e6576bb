"""Keeps each test's result on disk, so that a run can stop at any point and go on later."""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

Entry = TypeVar("Entry")


def fingerprint(folder: Path) -> str:
    """Changes whenever a file under the folder does."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        digest.update(file.read_bytes())
    return digest.hexdigest()


class Journal(Generic[Entry]):
    """The last entry of each test. One that was made for another `subject` does not count."""

    def __init__(self, folder: Path, subject: str, kind: Callable[..., Entry]) -> None:
        self.folder = folder
        self.entries: dict[str, Entry] = {}
        self._subject = subject
        self._file = folder / "journal.jsonl"
        self._lock = threading.Lock()
        folder.mkdir(parents=True, exist_ok=True)
        for line in self._file.read_text().splitlines() if self._file.exists() else []:
            with suppress(json.JSONDecodeError):  # A run that is killed may leave half a line.
                record = json.loads(line)
                if record["subject"] == subject:
                    self.entries[record["test"]] = kind(**record["entry"])

    def add(self, test: str, entry: Entry) -> None:
        with self._lock, self._file.open("a") as file:
            file.write("\n" + json.dumps({"test": test, "subject": self._subject, "entry": vars(entry)}))
            self.entries[test] = entry

    def log(self, test: str) -> Path:
        return self.folder / f"{test.replace('/', '-')}.log"
