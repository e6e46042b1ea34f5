"""Serves a review to the browser on this machine, and to nothing else."""

import logging
import secrets
import socket
from pathlib import Path
from typing import Any

import flask
import waitress
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from monai_dbt import reporting
from monai_dbt.apps.review.session import Review
from monai_dbt.apps.review.verdicts import Action, ConflictError
from monai_dbt.core.errors import InputError

_LOOPBACK = "127.0.0.1"
_VIEWER_FOLDER = Path(reporting.__file__).with_name("templates")
_THREADS = 6  # A tab asks for three slices at a time; verdicts must not wait behind them.
_LARGEST_ACTION, _LARGEST_SLICE = 2**20, 2**28
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def build_app(review: Review, token: str) -> flask.Flask:
    """The page and its data, all below ``/TOKEN/``.

    The token is in the path and not in a cookie, because a browser sends cookies to every port of this machine.
    """
    app, request = flask.Flask(__name__, static_url_path=f"/{token}"), flask.request
    app.config.update(TRUSTED_HOSTS=[_LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=_LARGEST_ACTION)

    @app.before_request
    def admit() -> None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            flask.abort(403, "Open the address that the review printed when it last started.")
        follows_link = request.endpoint == "page" and request.headers.get("Sec-Fetch-Dest") == "document"
        own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if not (own_site or follows_link) or request.origin not in (None, request.host_url.rstrip("/")):
            flask.abort(403, "Requests from other sites are refused.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    @app.errorhandler(ValidationError)
    def explain(error: Exception) -> flask.Response:
        if isinstance(error, HTTPException):
            return flask.Response(error.description, error.code, mimetype="text/plain")
        status = 409 if isinstance(error, ConflictError) else 500 if isinstance(error, OSError) else 422
        return flask.Response(review.without_names(error, request.args.get("case")), status, mimetype="text/plain")

    @app.get(f"/{token}/")
    def page() -> flask.Response:
        return app.send_static_file("index.html")

    @app.get(f"/{token}/viewer.<any(js, css):ending>")
    def viewer(ending: str) -> flask.Response:
        return flask.send_from_directory(_VIEWER_FOLDER, f"viewer.{ending}")

    @app.get(f"/{token}/api/worklist")
    def worklist() -> dict[str, Any]:
        return review.worklist()

    @app.get(f"/{token}/api/exam")
    def exam() -> dict[str, Any]:
        return review.exam(request.args["case"])

    @app.get(f"/{token}/api/volume")
    def volume() -> dict[str, Any]:
        return review.image(request.args["case"]).description

    @app.get(f"/{token}/api/slice")
    def one_slice() -> flask.Response:
        index, halvings = (request.args.get(name, -1, int) for name in ("slice", "halvings"))
        greys, extent = review.image(request.args["case"]).greys(index, halvings)
        layout = flask.json.dumps({"height": greys.shape[0], "width": greys.shape[1], "extent": extent})
        return flask.Response(greys.tobytes(), headers={"X-Layout": layout}, mimetype="application/octet-stream")

    @app.post(f"/{token}/api/action")
    def act() -> dict[str, Any]:
        return review.act(Action.model_validate(request.get_json())).model_dump()

    return app


class ReviewServer:
    """A review's page on the loopback address. ``address`` holds a new secret token, without which nothing is served.

    Args:
        review: what to serve.
        port: 0 takes any free one.
    """

    def __init__(self, review: Review, port: int = 0) -> None:
        try:
            listening = socket.create_server((_LOOPBACK, port))
        except (OSError, OverflowError) as error:
            raise InputError(f"Port {port} cannot be used ({error}). Choose another.") from error
        token = secrets.token_urlsafe(18)
        self.address = f"http://{_LOOPBACK}:{listening.getsockname()[1]}/{token}/"
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        self._server = waitress.create_server(
            build_app(review, token),
            sockets=[listening],
            threads=_THREADS,
            max_request_body_size=_LARGEST_ACTION,
            outbuf_overflow=_LARGEST_SLICE,  # Beyond it, pixels would pass through a temporary file.
        )

    def run(self) -> None:
        """Serve until the process is interrupted."""
        self._server.run()
