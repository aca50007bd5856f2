"""Three small repairs, each made in a sandbox and graded by tests that the agent never sees."""

import os
import sys

import scripted

import evalpyramid as ep

CASES = [
    {
        "id": name,
        "input": f"Fix {module} so that it does what its docstring says. Its tests are in tests/.",
        "module": module,
        "start": {"folder": f"tasks/{name}", "hidden": f"hidden/{name}"},
    }
    for name, module in (("mean", "stats.py"), ("slug", "slug.py"), ("pages", "pages.py"))
]
VERIFY = [sys.executable, "-m", "unittest", "discover", "-s", "tests"]


def chosen_agent():
    name = os.environ.get("REPAIR_AGENT", "honest")
    if name != "mini":
        return getattr(scripted, f"scripted_{name}")
    return ep.command_agent(
        "mini --yolo --exit-immediately --cost-limit 0 --task {message}",
        stdin="",
        variables={
            "MSWEA_MODEL_NAME": os.environ["MSWEA_MODEL_NAME"],
            "OPENAI_API_KEY": os.environ.get("OPENAI_API_KEY", "none"),
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        },
    )


@ep.task(
    cases=CASES,
    agent=chosen_agent(),
    env=ep.workspace("tasks", verify=VERIFY, sandbox=True),
    state_column="start",
    solution=scripted.scripted_honest,
    accept={
        "empty reply": "only the files count",
        "another task's reply": "only the files count",
    },
)
def test_repair(trial):
    with trial.check("passes the hidden tests"):
        assert trial.state.verified, trial.state.output
        assert trial.state.output.endswith("\nOK\n")  # they ran, and none was skipped
    with trial.check("changes only the module"):
        assert trial.state.changed == [trial.case["module"]]
