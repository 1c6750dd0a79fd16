"""What the SDK, the worker and the server agree on: wire models, limits and the retention decision.

Internal. Programs outside this repository use `epochal` and the REST API.
"""

RELEASE = "0.2.0.dev0"

API_PREFIX = "/api/v1"

# Clients send their protocol number, so that a mismatch is refused by name instead of failing obscurely.
PROTOCOL_HEADER = "Epochal-Protocol"
CLOCK_HEADER = "Epochal-Clock"
PROTOCOL = 1

# Series under this prefix describe the host, not the training, and are never rewound.
SYSTEM_PREFIX = "system/"
