"""The folders that workspaces started from. A run has each once, for all its trials."""

import zlib

from evalpyramid._records.evidence import Evidence, Folder
from evalpyramid._store.database import Database

_REMEMBERED = 4


class Folders:
    """The table of that name."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._read: dict[str, Folder] = {}
        database.on_rollback.append(self._read.clear)

    def add(self, run: str, evidence: Evidence) -> None:
        database = self._database
        for folder in (part.folder for part in evidence.parts):
            if folder is None or folder.files is None:
                continue
            key = folder.digest, run
            if not database.read("SELECT 1 FROM folders WHERE digest = ? AND run = ?", key):
                body = zlib.compress(database.dumps(folder.files).encode(), 1)
                database.write("INSERT INTO folders VALUES (?, ?, ?)", (run, folder.digest, body))

    def fill(self, evidence: Evidence) -> Evidence:
        """Give evidence that was read from the store its folders' files."""
        for part in evidence.parts:
            part.folder = part.folder and self._get(part.folder)
        return evidence

    def _get(self, folder: Folder) -> Folder:
        if (digest := folder.digest) not in self._read:
            rows = self._database.read(
                "SELECT body FROM folders WHERE digest = ? LIMIT 1", (digest,)
            )
            if not rows:
                return folder
            if len(self._read) >= _REMEMBERED:
                self._read.clear()
            self._read[digest] = Folder(digest, self._database.loads(rows[0][0]))
        return self._read[digest]
