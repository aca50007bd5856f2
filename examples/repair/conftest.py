# Their tests are for the verifier, and not for this pytest.
collect_ignore = ["tasks", "hidden"]
