"""Every error that a server gives, in OpenAI's shape."""

from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from vps.errors import ContextOverflow, InputError, TooManyImages, VpsError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(HTTPException):
    """An HTTP error. `param` names the field of the request that is at fault."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        *,
        param: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        self.code, self.param = code, param

    @property
    def body(self) -> dict[str, Any]:
        usual = "invalid_request_error" if self.status_code < 500 else "server_error"
        kind = _TYPES.get(self.status_code, usual)
        message = self.detail.encode(errors="replace").decode()
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return Response(to_json(self.body), self.status_code, self.headers, "application/json")


def refusal_for(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case HTTPException():
            return Refusal(error.status_code, error.detail, headers=dict(error.headers or {}))
        case ValidationError() | RequestValidationError():
            first = max(error.errors(), key=lambda fault: len(fault["loc"]))
            param = ".".join(map(str, first["loc"])) or None
            return Refusal(400, f"{param or 'The body'} is wrong: {first['msg']}.", param=param)
        case ClientDisconnect():
            return Refusal(499, "The client left.")
        case InputError():
            return Refusal(400, str(error))
        case ContextOverflow() | TooManyImages():
            return Refusal(400, str(error), "context_length_exceeded")
        case VpsError():
            return model_refusal(str(error), "model_failure")
    return Refusal(500, "The server ran into a bug; its log has the details.")


def model_refusal(reason: str, code: str) -> Refusal:
    """The model has had its retries, and a client's own would pay for the whole search again."""
    return Refusal(502, reason, code, headers={"x-should-retry": "false"})


def handle_errors(app: FastAPI) -> None:
    async def respond(_: Request, error: Exception) -> Response:
        return refusal_for(error).response()

    for kind in (HTTPException, RequestValidationError, ClientDisconnect, VpsError, Exception):
        app.add_exception_handler(kind, respond)
