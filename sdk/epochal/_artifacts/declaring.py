"""The requests that log an artifact. Each is safe to repeat."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from epochal import _blobs
from epochal._artifacts.gathering import Locate
from epochal._copies import places
from epochal._errors import EpochalError
from epochal._transport import Transport, route
from epochal.protocol import artifacts as wire
from epochal.protocol import limits
from epochal.protocol.files import ArtifactFileSpec

_STEP_BYTES = 512 * limits.MIB
_COMMIT_SECONDS = 600


class Declaration:
    def __init__(self, transport: Transport, project: str, request: wire.DeclareArtifact, timeout: float = 60) -> None:
        self._transport, self._request, self._timeout = transport, request, timeout
        self._logs = route("projects", project, "artifact-logs")
        self._address = self._logs + route(request.key)

    def begin(self) -> wire.DeclaredArtifact:
        reply = self._transport.call("POST", self._logs, self._request, timeout=self._timeout)
        return wire.DeclaredArtifact.model_validate(reply)

    def list_files(self, files: Sequence[ArtifactFileSpec]) -> Iterator[tuple[list[ArtifactFileSpec], set[str]]]:
        """Each part, with those of its blobs that the server lacks. It holds the others from then on."""
        start = 0
        for part in _blobs.batches(files, lambda file: len(file.blobs), limits.BLOBS_A_PART, limits.FILES_A_PART):
            request = wire.DeclareArtifactFiles(start=start, files=part)
            reply = self._transport.call("POST", f"{self._address}/files", request, timeout=self._timeout)
            yield part, set(reply["missing"])
            start += len(part)

    def steps(
        self,
        files: Sequence[ArtifactFileSpec],
        locate: Locate,
        send: Callable[[dict[str, _blobs.FileRange]], None],
    ) -> Iterator[wire.DeclaredArtifact | None]:
        """All of it, in steps between which the caller may do other work. The last gives the version."""
        if not (declared := self.begin()).version:
            for part, missing in self.list_files(files):
                lacking = {place.sha256: place for place in places(part) if place.sha256 in missing}
                for some in _blobs.batches(lacking.values(), lambda place: place.size, _STEP_BYTES, len(lacking)):
                    send({place.sha256: locate(place) for place in some})
                    yield None
                yield None
            reply = self._transport.call("POST", f"{self._address}/commit", timeout=_COMMIT_SECONDS)
            declared = wire.DeclaredArtifact.model_validate(reply)
        yield declared

    def abandon(self) -> None:
        """Otherwise it expires."""
        with suppress(EpochalError):
            self._transport.call("DELETE", self._address, patience=0, timeout=self._timeout)
