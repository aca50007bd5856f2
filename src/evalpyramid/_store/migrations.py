"""The stored format. Format N is the first N migrations; a released one is never edited."""

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE runs (
            position INTEGER PRIMARY KEY,
            id TEXT NOT NULL UNIQUE,
            name TEXT,
            record TEXT NOT NULL)""",
        """CREATE TABLE gradings (
            run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            number INTEGER NOT NULL,
            record TEXT NOT NULL,
            PRIMARY KEY (run, number))""",
        """CREATE TABLE tasks (
            key INTEGER PRIMARY KEY AUTOINCREMENT,
            run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            id TEXT NOT NULL,
            record TEXT NOT NULL,
            UNIQUE (run, id))""",
        """CREATE TABLE launches (
            position INTEGER PRIMARY KEY,
            task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
            number INTEGER NOT NULL,
            draw TEXT NOT NULL,
            UNIQUE (task, number))""",
        # JSON that many rows repeat: lists of tools, and grades without their messages.
        "CREATE TABLE shared (id INTEGER PRIMARY KEY, body TEXT NOT NULL UNIQUE)",
        # The figures of a trial, apart from its evidence, so that a summary reads little.
        """CREATE TABLE trials (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
            number INTEGER NOT NULL,
            attempt INTEGER NOT NULL,
            superseded INTEGER NOT NULL,
            reused_from TEXT,
            erred TEXT,
            error_kind TEXT,
            seconds REAL,
            tokens INTEGER,
            cost REAL,
            known_cost REAL NOT NULL,
            requests INTEGER NOT NULL,
            tools INTEGER NOT NULL,
            called INTEGER NOT NULL,
            UNIQUE (task, number, attempt))""",
        """CREATE TABLE evidence (
            trial INTEGER PRIMARY KEY REFERENCES trials ON DELETE CASCADE,
            body TEXT NOT NULL)""",
        """CREATE TABLE grades (
            trial INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
            grading INTEGER NOT NULL,
            replaced INTEGER NOT NULL DEFAULT 0,
            shape INTEGER NOT NULL,
            tokens INTEGER,
            cost REAL,
            known_cost REAL NOT NULL,
            requests INTEGER NOT NULL,
            details TEXT)""",
        "CREATE UNIQUE INDEX current_grades ON grades (trial) WHERE NOT replaced",
        "CREATE INDEX grades_by_trial ON grades (trial)",
        """CREATE TABLE labels (
            position INTEGER PRIMARY KEY,
            trial INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
            record TEXT NOT NULL)""",
        "CREATE INDEX labels_by_trial ON labels (trial)",
        # Cached verdicts, calibrations, audits, and the project's files as a run found them.
        """CREATE TABLE documents (
            kind TEXT NOT NULL,
            key TEXT NOT NULL,
            run TEXT REFERENCES runs (id) ON DELETE CASCADE,
            body TEXT NOT NULL,
            PRIMARY KEY (kind, key))""",
        "CREATE INDEX documents_by_run ON documents (run) WHERE run IS NOT NULL",
    ],
    # Evidence may have a recording, and its body is then a zlib blob.
    [
        # Of a trial's requests, tokens and known cost, the part that was played back.
        "ALTER TABLE trials ADD COLUMN replayed INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE trials ADD COLUMN replayed_tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE trials ADD COLUMN replayed_cost REAL NOT NULL DEFAULT 0",
        # How much of it was played back, and where it left its recording.
        "ALTER TABLE trials ADD COLUMN played TEXT NOT NULL DEFAULT 'none'",
        "ALTER TABLE trials ADD COLUMN differed TEXT",
        "ALTER TABLE tasks ADD COLUMN is_attack INTEGER NOT NULL DEFAULT 0",
        # What workspaces started from, each as a zlib blob.
        """CREATE TABLE folders (
            run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
            digest TEXT NOT NULL,
            body BLOB NOT NULL,
            PRIMARY KEY (digest, run))""",
    ],
]
FORMAT = len(MIGRATIONS)
