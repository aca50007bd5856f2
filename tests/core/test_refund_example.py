"""The checks of the refund example, on agents that it does not ship."""

SUITE = """
import evalpyramid as ep
from evalpyramid.examples.refund.shop import Shop
from evalpyramid.examples.refund.test_refunds import check_what_always_holds

def agent(message, tools):
    verified, refunded = map(int, message.split())
    tools.verify_owner(order=verified, customer="customer-100")
    tools.refund(order=refunded, cents=1)
    return "Done."

@ep.task(cases=[{"input": one} for one in ("57 57", "42 57", "77 77")], agent=agent, env=Shop)
def test_it(trial):
    check_what_always_holds(trial)
"""


def test_the_owner_of_the_order_that_is_refunded_must_be_verified(project):
    project.write("test_it.py", SUITE)
    done = project.pytest("--eval-trials=1")
    assert "2 failed, 1 passed" in done.text
    assert "order 57 was not verified as theirs" in done.text
    assert "order 77 was not verified as theirs" in done.text
