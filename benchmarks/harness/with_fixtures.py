"""Each trial has a SQLite file of its own and a patched mailer."""

import importlib
import os
import sqlite3
import subprocess
import time
from unittest import mock

import pytest
import work

import evalpyramid as ep

for name in os.environ.get("IMPORTS", "").split():
    importlib.import_module(name)


def send(text):
    raise SystemExit("The patch missed its agent.")


def scripted_payer(message):
    with open("calls.log", "ab") as calls:
        calls.write(b".")
    if os.environ.get("DAEMON"):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    time.sleep(work.LATENCY)
    with sqlite3.connect(os.environ["LEDGER"]) as ledger:
        ledger.execute("INSERT INTO payments VALUES (49)")
    send("Paid.")
    return f"Paid, by process {os.getpid()}."


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER", str(tmp_path / "ledger.db"))
    connection = sqlite3.connect(tmp_path / "ledger.db")
    connection.execute("CREATE TABLE payments (dollars)")
    yield connection
    connection.close()


@ep.task(
    cases=[{"input": text} for text in work.MESSAGES], agent=scripted_payer, trials=work.TRIALS
)
@mock.patch(f"{__name__}.send")
def test_pays_once(sent, trial, ledger):
    assert ledger.execute("SELECT dollars FROM payments").fetchall() == [(49,)]
    sent.assert_called_once()
