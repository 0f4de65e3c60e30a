"""The routes of the labeling page."""

from typing import Annotated, Literal

from fastapi import Body, FastAPI, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from vqaflow.extract.errors import UnreadableImageError
from vqaflow.pipeline.console import format_path, log
from vqaflow.pipeline.data.datasets.image_index import MAX_IMAGE_BYTES
from vqaflow.pipeline.data.labels.rows import MAX_TEXT_CHARACTERS
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.io.containers import read_file
from vqaflow.pipeline.labeling import views
from vqaflow.pipeline.labeling.session import LabelingSession
from vqaflow.pipeline.labeling.store import LabelChange
from vqaflow.pipeline.report.templating import load_template
from vqaflow.pipeline.server.base_app import create_base_app
from vqaflow.pipeline.server.pages import encode_thumbnail, render_page

MAX_BODY_BYTES = 1_000_000
IMAGE_SIZES = {"large": 1280, "small": 320}
IMAGE_HEADERS = {"Cache-Control": "private, max-age=300"}


class Dismissal(BaseModel):
    """The arguments of `LabelingSession.set_dismissed`."""

    image: str
    question: str
    answer: str
    is_dismissed: bool


class Action(BaseModel):
    """The effect of one key. Sending it again changes nothing."""

    changes: list[LabelChange] = Field(default=[], max_length=views.GRID_SIZE)
    dismissal: Dismissal | None = None
    rejected_images: list[str] = Field(default=[], max_length=views.GRID_SIZE)


def create_app(session: LabelingSession, loopback_address: str | None) -> FastAPI:
    """Return the application of `session`, which accepts requests only from its own page."""
    app = create_base_app(loopback_address, writes_files=True, max_body_bytes=MAX_BODY_BYTES)
    _add_view_routes(app, session)
    _add_action_routes(app, session)
    return app


def _add_view_routes(app: FastAPI, session: LabelingSession) -> None:
    template = load_template(__package__, "label.html")

    @app.get("/")
    def get_page() -> HTMLResponse:
        return render_page(
            template,
            directory_name=session.options.directory.name,
            table_path=format_path(session.options.table_path),
            max_characters=MAX_TEXT_CHARACTERS,
            proposed_questions=views.list_proposed_questions(session),
        )

    @app.get("/image")
    def get_image(name: str, size: Literal["large", "small"] = "large") -> Response:
        path = session.get_image_path(name)
        try:
            content = encode_thumbnail(read_file(path, MAX_IMAGE_BYTES), IMAGE_SIZES[size])
        except (UnreadableImageError, PipelineError, OSError) as error:
            log.warning("Skipped %s: %s", name, error)
            with session.lock:
                session.queue.unreadable.add(name)
            raise
        return Response(content, media_type="image/jpeg", headers=IMAGE_HEADERS)

    @app.post("/api/queue")
    def refresh_queue(tab: Annotated[str, Body(embed=True, max_length=100)]) -> JSONResponse:
        view = views.build_queue_view(session, tab)
        session.notify_tasks()
        return JSONResponse(view)

    @app.get("/api/grid")
    def get_grid() -> JSONResponse:
        return JSONResponse(views.build_grid_view(session))

    @app.get("/api/review")
    def get_review() -> JSONResponse:
        return JSONResponse(views.build_review_view(session))


def _add_action_routes(app: FastAPI, session: LabelingSession) -> None:
    @app.post("/api/actions")
    def apply_action(action: Action) -> JSONResponse:
        conflicts = session.apply_changes(action.changes) if action.changes else []
        if action.dismissal:
            session.set_dismissed(**action.dismissal.model_dump())
        for image in action.rejected_images:
            session.get_image_path(image)
            with session.lock:
                session.queue.rejected[image] = None
        return JSONResponse({"conflicts": [change.image for change in conflicts]})

    @app.put("/api/questions")
    def set_questions(questions: Annotated[list[str], Body(embed=True)]) -> JSONResponse:
        session.set_questions(questions)
        return JSONResponse({})

    @app.delete("/api/skipped")
    def clear_skipped() -> JSONResponse:
        session.clear_skipped()
        return JSONResponse({})

    @app.post("/api/training")
    def start_training() -> JSONResponse:
        session.start_training()
        return JSONResponse({})

    @app.delete("/api/training")
    def cancel_training() -> JSONResponse:
        session.training.cancel()
        return JSONResponse({})
