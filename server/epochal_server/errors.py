"""Errors that services raise. Each message says what happened, to what, and what to do next."""


class StartupError(Exception):
    """The server cannot start. Shown as one line."""


class ApiError(Exception):
    status = 400
    code = "bad_request"

    def __init__(self, detail: str, *, field: str | None = None, code: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field
        self.code = code or self.code


class Unauthorized(ApiError):
    status, code = 401, "unauthorized"


class Forbidden(ApiError):
    status, code = 403, "forbidden"


class NotFound(ApiError):
    status, code = 404, "not_found"


class Conflict(ApiError):
    status, code = 409, "conflict"


class Gone(ApiError):
    status, code = 410, "gone"


class TooLarge(ApiError):
    status, code = 413, "too_large"


class Invalid(ApiError):
    status, code = 422, "invalid"

    def __init__(self, field: str, message: str, *, position: int | None = None) -> None:
        super().__init__(f"{field}: {message}", field=field)
        self.position = position


class UnreadableTable(ApiError):
    status, code = 422, "unreadable_table"


class TooMany(ApiError):
    status, code = 429, "too_many_requests"

    def __init__(self, detail: str, seconds: int) -> None:
        super().__init__(detail)
        self.seconds = seconds


class Unavailable(ApiError):
    status, code = 503, "unavailable"


class StoreFailed(ApiError):
    status, code = 507, "store_failed"


class KeyMissing(Conflict):
    code = "key_missing"

    def __init__(self, what: str, key_id: str | None) -> None:
        super().__init__(
            f"{what}: this server lacks the key {key_id} that seals secrets. Its admin can put the key back, or give"
            " it up: see `epochal key status`."
        )
