"""Schemathesis makes requests from the OpenAPI document, valid and not. None may get a 5xx.

For a broader search, set EPOCHAL_TEST_EXAMPLES (for each route and mode) and EPOCHAL_TEST_SEED, and pass --timeout=0.
"""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core.control import SkipTest

from epochal.protocol import batch, bins

EXAMPLES = int(os.environ.get("EPOCHAL_TEST_EXAMPLES", 2))
SEED = int(os.environ.get("EPOCHAL_TEST_SEED", 7))


def aim(case, world, at_real_things):
    """Random ids would mostly get a 404, and so never reach what a route does."""
    if at_real_things:
        case.path_parameters = {name: world.path[name] for name in case.path_parameters or {}}
        if isinstance(case.body, dict):
            real = {"project": world.project, "attempt": 1, "runs": [world.run.id]}
            case.body = case.body | {key: value for key, value in real.items() if key in case.body}
    if case.path.endswith("/webhooks") and case.method == "POST":  # The server must call nobody but this test.
        case.body = (case.body if isinstance(case.body, dict) else {}) | {"url": world.receiver.url}
    if isinstance(case.body, dict) and case.path.endswith("/claim"):
        case.body = case.body | {"wait": 0}


def test_no_request_gets_a_server_error(server, document, world):
    for media_type in (batch.MEDIA_TYPE, bins.MEDIA_TYPE):
        schemathesis.serializer.alias(media_type, "application/octet-stream")
    # Or many of the invalid requests would be spent on wrong tokens, which the walk of the routes covers.
    schema = schemathesis.openapi.from_dict({key: part for key, part in document.items() if key != "security"})
    operations = [result.ok() for result in schema.get_all_operations()]
    # Those that would take the world's things away come last.
    operations.sort(key=lambda o: (o.method.upper() == "DELETE", o.path.endswith(("/finish", "/cancel", "/resume"))))
    answered, faults = {}, {}

    for operation in operations:
        for mode in GenerationMode:

            @seed(SEED)
            @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
            @given(case=operation.as_strategy(generation_mode=mode), elsewhere=st.integers(0, 3))
            def ask(case, elsewhere):
                aim(case, world, elsewhere < 3)
                reply = case.call(base_url=server.url, headers={"Authorization": f"Bearer {server.token}"})
                answered.setdefault(case.operation.label, set()).add(reply.status_code)
                if reply.status_code >= 500:
                    faults[case.operation.label] = case.as_curl_command()

            try:
                ask()
            except (Unsatisfiable, SkipTest):
                assert mode is GenerationMode.NEGATIVE, operation.label  # It has no input to get wrong.

    assert not faults, "\n".join([*faults.values(), server.output[-10_000:]])
    assert len(answered) == len(operations)
    assert sum(min(statuses) < 300 for statuses in answered.values()) > len(operations) / 2
