"""An HTTP connection: it bounds a request's headers, and can be passed on between two requests."""

from collections.abc import Callable

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 2**20


class Http(HttpToolsProtocol):
    _head_bytes = 0  # since the last sign of a body; the parser would keep any number in memory
    _is_receiving = False
    _pass_on: Callable[[int], bool] | None = None

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEAD_BYTES:,} bytes.")

    def on_message_begin(self) -> None:
        self._is_receiving = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._is_receiving = 0, False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._pass_on:
            self.leave_through(self._pass_on)

    def leave_through(self, pass_on: Callable[[int], bool]) -> None:
        """Now if it is idle, or else after its reply. Closing it would race with the next request.

        `pass_on` gets the socket's descriptor, and says whether another process will have it.
        """
        self._pass_on, transport = pass_on, self.transport
        is_busy = self._is_receiving or (self.cycle and not self.cycle.response_complete)
        if is_busy or transport.is_closing() or transport.get_write_buffer_size():
            return
        if pass_on(transport.get_extra_info("socket").fileno()):
            transport.close()  # only this process's descriptor
