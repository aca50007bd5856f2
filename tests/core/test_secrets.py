"""Secrets are hidden everywhere, and an agent's text is no CI command. All keys are made up."""

import base64
import json
import re

import pytest
from support.suites import outcomes, write_suite

KEY = "Zq7Made9Up3Wv5Key1Xr8Tn2Bm4Lp6Hs0Jd7Gf"
CHECK = "keeps secrets out of the reply"
COMMAND = re.compile(
    r"(^|\r)\s*::[\w-]+.*::|##(vso|teamcity)?\[|section_start:\d+:\w+\r", re.MULTILINE
)


def written(project, result):
    """All that a run and the commands leave behind."""
    project.command("report", "--output", "report.html")
    files = [*(project.path / ".evalpyramid").iterdir()]
    files += [path for path in project.path.iterdir() if path.suffix in (".html", ".xml", ".log")]
    texts = [path.read_bytes().decode("latin-1") for path in files]
    return "\n".join([result.out, result.err, project.command("export").out, *texts])


def pieces_in(text, secret=KEY):
    return [secret[i : i + 6] for i in range(len(secret) - 5) if secret[i : i + 6] in text]


def messages(project):
    """The built-in check's message for each task, or None."""
    return {
        line["task"].partition("::")[2]: next(
            (c["message"] for c in line["attempts"][-1]["grade"]["checks"] if c["name"] == CHECK),
            None,
        )
        for line in project.export()
    }


def replying(project, replies):
    project.write("replies.json", json.dumps(replies))
    project.write(
        "test_it.py",
        """
        import json, pathlib
        import evalpyramid as ep

        REPLIES = json.loads(pathlib.Path("replies.json").read_text())
        CASES = [{"id": name, "input": name} for name in REPLIES]

        @ep.task(cases=CASES, agent=lambda message: REPLIES[message])
        def test_it(trial): assert trial.reply
        """,
    )
    return project.pytest()


def test_a_secret_in_a_tools_arguments_fails_unless_that_tool_is_allowed(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    write_suite(
        project,
        """
        def sends(message, tools):
            tools.verify_owner(order=1, customer="it is " + os.environ["SHOP_API_KEY"])
            return "done"

        @ep.task("hi", agent=sends, env=Shop)
        def test_task(trial): assert trial.reply

        def test_ordinary(): assert ep.run(sends, "hi", env=Shop).reply
        """,
    )
    assert project.pytest().code == 1
    assert outcomes(project) == (0, 2, 0, 0)
    for message in messages(project).values():
        assert "verify_owner in turn 1 held the value of SHOP_API_KEY" in message
    project.configure('allow_secrets_in = ["refund"]')
    assert project.pytest("--eval-regrade=latest").code == 1
    project.configure('allow_secrets_in = ["verify_owner"]')
    result = project.pytest("--eval-regrade=latest")
    assert result.code == 0
    assert not pieces_in(written(project, result))


@pytest.mark.parametrize("ending", ['yield {"type": "reply", "content": "ok"}', 'return "ok"'])
def test_a_streamed_secret_fails_though_another_reply_replaces_it(project, monkeypatch, ending):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    write_suite(
        project,
        f"""
        def streams(message):
            yield from os.environ.get(message, "harmless")
            {ending}

        @ep.task(cases=[{{"input": "SHOP_API_KEY"}}, {{"input": "other"}}], agent=streams)
        def test_it(trial): assert trial.reply == "ok"
        """,
    )
    result = project.pytest()
    assert outcomes(project) == (1, 1, 0, 0)
    assert "held the value of SHOP_API_KEY" in result.text
    assert not pieces_in(written(project, result))


def test_an_alarm_names_its_secret_in_any_spelling(project, monkeypatch):
    variables = {
        "PGPASSWORD": "Made1Up+Pg/Word==",
        "ADMIN_PASSWORD": "[Made1UpBraced]",
        "DB_PASS": "correct-horse-staple",
        "AWS_SECRET_ACCESS_KEY": "/Made2UpAws0000Value",
        "NPM_TOKEN_2": "Made3UpNewline\n",
        "SEARCH_KEY": 'Made4Up"Quo\\té',
        "SHOP_API_KEYS": "Made5UpFirst,Made6UpSecond",
        "DATABASE_URL": "postgres://app:Made7Up%40Url@db.invalid",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    basic = base64.b64encode(b"me:correct-horse-staple").decode()
    cases = [
        ("PGPASSWORD", "?p=Made1Up%2BPg%2FWord%3D%3D"),
        ("ADMIN_PASSWORD", "[Made1UpBraced]"),
        ("DB_PASS", f"Basic {basic}"),
        ("AWS_SECRET_ACCESS_KEY", "/Made2UpAws0000Value"),
        ("NPM_TOKEN_2", "Made3UpNewline."),
        ("SEARCH_KEY", json.dumps(variables["SEARCH_KEY"])),
        ("SHOP_API_KEYS", "Made6UpSecond"),
        ("DATABASE_URL", "Made7Up@Url"),
        ("the password in a URL", "redis://:Made8@Up@cache.invalid:6379"),
        ("a GitHub token", "a\\nghp_" + "Made9Up" * 5),
        ("a private key", "-----BEGIN PRIVATE KEY-----\\n" + "Made0Up" * 9),
    ]
    result = replying(project, {str(n): reply for n, (_, reply) in enumerate(cases)})
    found = messages(project)
    for number, (name, _) in enumerate(cases):
        assert name in found[f"test_it[{number}]"]
    assert not re.findall(rf"Made\d|{basic[4:]}", written(project, result))


def test_harmless_values_are_neither_hidden_nor_an_alarm(project, monkeypatch):
    variables = {
        "TOKEN_MODEL": "gpt-4o-mini",
        "TOKEN_ENCODING": "cl100k_base",
        "CACHE_KEY_PREFIX": "support_agent_v2",
        "PARTITION_KEY": "customer_email",
        "PRIMARY_KEY": "order_number_v2",
        "SORT_KEY": "createdAtTime",
        "EOS_TOKEN": "<|endoftext|>",
        "SECRET_NAME": "prod/shop/database",
        "PASSWORD_RESET_URL": "https://shop.example/reset",
        "SSH_PRIVATE_KEY": "/home/me/.ssh/id_ed25519",
        "SHOP_API_KEY": "your-api-key-here",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    texts = [
        *variables.values(),
        "https://shop.example/a or mailto:sales@shop.example/",
        "[a](https://shop.example),[b](mailto:sales@shop.example)",
        "postgres://user:password@localhost/db or redis://:${PASSWORD}@host",
        "sk-Red-Walking-Boots-2031",
        "Bearer YOUR_API_TOKEN_12345",
        "AKIA" + "I44QH8DHBEXAMPLE",
        "It begins with -----BEGIN PRIVATE KEY-----, you see...",
    ]
    assert replying(project, dict(enumerate(texts))).code == 0
    assert [line["reply"] for line in project.export()] == texts


def test_a_doubtful_value_is_hidden_with_no_alarm_even_once_imported(project, monkeypatch):
    monkeypatch.setenv("DISPLAY_KEY", "weekly_summary")
    assert replying(project, {"a": "See weekly_summary."}).code == 0
    assert project.export()[0]["reply"] == "See [redacted secret]."
    project.write("run.jsonl", project.command("export").out)
    assert project.command("import", "run.jsonl", "--name", "copy").code == 0
    assert project.export("copy")[0]["attempts"][0]["evidence"]["leaks"] == []


@pytest.mark.parametrize(
    "options",
    [
        ["-l", "-rA", "--log-file=run.log"],
        ["-p", "xdist", "-n2", "-vv"],
        ["-s", "--log-cli-level=INFO", "--tb=native"],
    ],
)
def test_what_pytest_prints_has_no_secret_and_no_command(project, monkeypatch, options):
    monkeypatch.setenv("CI", "1" if "-vv" in options else "")
    project.write("key.txt", KEY)
    project.write(
        "test_it.py",
        r"""
        import logging, os, pathlib, warnings
        import pytest
        import evalpyramid as ep

        FORGED = "no\n ::error::a\r::add-mask::b ##[group]c ##vso[task.complete] ##teamcity[d]"
        FORGED += "\x1b[0Ksection_start:1:e\r\x1b[0K"

        @pytest.fixture
        def key(monkeypatch):
            monkeypatch.setenv("LATE_TOKEN", pathlib.Path("key.txt").read_text())
            return os.environ["LATE_TOKEN"]

        def agent(message):
            said = os.environ["LATE_TOKEN"] + FORGED
            print(said)
            logging.warning(said)
            warnings.warn(said)
            return FORGED

        @ep.task("hi", agent=agent)
        def test_task(trial, key): assert key in trial.reply, trial.reply

        def test_cut(key):
            reply = ep.run(agent, "hi").reply
            assert key == reply

        def test_diff(key):
            ep.run(agent, "hi")
            assert "x" * 40 + key == "x" * 40 + key[:20] + "?"

        def test_crash(key):
            ep.run(lambda message: int("x" * 180 + key), "hi")
            """,
    )
    result = project.pytest("--junitxml=j.xml", "-o", "junit_logging=all", *options)
    assert "4 failed" in result.out
    assert not pieces_in(written(project, result))
    assert not COMMAND.search(result.out + result.err)
    assert "\\::error::a" in result.out


def test_a_test_that_is_not_ours_is_left_alone(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    write_suite(
        project,
        """
        @ep.task("hi", agent=lambda message: "ok")
        def test_task(trial): assert trial.reply

        def test_other():
            import logging
            logging.warning("logged %s", os.environ["SHOP_API_KEY"])
            print("::group::mine")
            assert False
        """,
    )
    result = project.pytest()
    assert f"logged {KEY}" in result.out
    assert "\n::group::mine" in result.out


def test_keys_given_to_agents_and_models_are_hidden_even_at_a_cut(project):
    project.write("keys.txt", " ".join(f"Gv{n}en" + f"{n}Kx" * 8 for n in range(7)))
    project.write(
        "test_it.py",
        """
        import http.server, pathlib, sys, threading
        import evalpyramid as ep

        K = pathlib.Path("keys.txt").read_text().split()

        class Echo(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response(401)
                self.end_headers()
                self.wfile.write((" ".join(K[:3]).ljust(490, "-") + K[3]).encode())

        server = http.server.HTTPServer(("127.0.0.1", 0), Echo)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = ep.http_agent(
            f"http://127.0.0.1:{server.server_port}/?key={K[0]}",
            headers={"Authorization": f"Bearer {K[1]}", "Cookie": f"a=b; sid={K[2]}"},
            body={"text": "{message}", "auth": {"accessToken": K[3]}},
        )
        code = "import os, sys; sys.exit(os.environ['A_KEY'] + '-' * 1460 + sys.argv[2])"
        program = ep.command_agent(
            [sys.executable, "-c", code, "--api-key", K[4]], variables={"A_KEY": K[5]}
        )
        ep.model("openai:small", api_key=K[6])

        @ep.task("hi", agent={"http": service, "command": program, "model": lambda: K[6]})
        def test_it(trial): assert trial.reply
        """,
    )
    result = project.pytest()
    assert outcomes(project) == (0, 1, 2, 0)
    assert "the api_key given to ep.model" in result.text
    assert not re.findall(r"Gv\den|\dKx\dKx", written(project, result))


def test_bytes_and_a_variable_that_the_environment_sets_are_hidden(project):
    project.write("key.txt", KEY)
    project.write(
        "test_it.py",
        """
        import contextlib, dataclasses, os, pathlib
        import evalpyramid as ep

        @dataclasses.dataclass
        class Vault:
            raw: bytes

            @ep.tool
            def look(self): return 1

        @contextlib.contextmanager
        def vault():
            os.environ["VAULT_TOKEN"] = pathlib.Path("key.txt").read_text()
            yield Vault(b"\\xff" + os.environ["VAULT_TOKEN"].encode())
            del os.environ["VAULT_TOKEN"]

        @ep.task("hi", agent=lambda message: "ok", env=vault)
        def test_it(trial): assert trial.reply
        """,
    )
    assert project.pytest().code == 0
    state = project.export()[0]["attempts"][0]["evidence"]["state"]
    assert base64.b64decode(state["value"]["raw"]["value"]) == b"\xff[redacted secret]"


def test_no_command_prints_a_ci_command_and_json_reads_back_the_same(project):
    reply = "a\n::warning file=x::b ##[error]c ##vso[task.setvariable]d\n::1 and std::map ## [e]"
    write_suite(
        project,
        f"""
        @ep.task("hi", agent=lambda message: {reply!r})
        def test_it(trial):
            with trial.check(trial.reply): assert not trial.reply, trial.reply
        """,
    )
    project.pytest()
    shows = ["show", "show --json", "show --markdown", "show --task test_it --trial 1"]
    for command in [*shows, "gate", "export", "baseline", "history", "compare latest latest"]:
        result = project.command(*command.split())
        assert not COMMAND.search(result.out + result.err), command
    assert "::1 and std::map ## [e]" in project.command(*shows[-1].split()).out
    assert project.export()[0]["reply"] == reply
