"""Gets a report to Slack: a webhook gets a message, and a bot keeps one up to date, with a thread under it."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from rankmedic.diagnosis.ranks import logs_of_causes
from rankmedic.model.report import Report
from rankmedic.outputs.slack.client import Slack, SlackFailure
from rankmedic.outputs.slack.message import Message, render, render_alert, render_details, render_short
from rankmedic.outputs.slack.settings import SlackSettings
from rankmedic.outputs.timing import Remark, is_clean, must_act
from rankmedic.storage.folder import Folder

_BAD_MESSAGE = ("invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long", "msg_too_long", "invalid_payload")
_CANNOT_EDIT = ("message_not_found", "cant_update_message", "edit_window_closed")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class PostedMessage:
    channel: str
    ts: str


class SlackPoster:
    """Its methods return why Slack did not get the message, or None if it did."""

    def __init__(self, settings: SlackSettings, place: PostedMessage | None = None) -> None:
        self.place = place
        """Of the bot's message, once there is one."""
        self._settings, self._slack = settings, Slack(settings)

    def progress(self, report: Report) -> str | None:
        return _attempt(lambda: self._put(report, None))

    def wants(self, report: Report) -> bool:
        """A message that a bot has begun is always brought to its end."""
        return self._settings.wants(report) or self.place is not None

    def send(self, report: Report, remark: Remark | None = None, folders: Iterable[Folder] = ()) -> str | None:
        """Send a summary, or a notice on a run that goes on. The thread gets the logs that are in `folders`."""

        def deliver() -> None:
            was_edit = self._put(report, remark)
            if was_edit and (must_act(report, remark) or (remark and remark.notifies)):  # an edit notifies no one
                self._reply(render_alert(report, self._settings.mention, remark), reply_broadcast=True)

        def fill_thread() -> None:
            if details := render_details(report):
                self._reply(details)
            self.upload(logs_of_causes(report, folders))

        if error := _attempt(deliver):
            return error
        if self.place and not (is_clean(report) or (remark and remark.notifies)) and (error := _attempt(fill_thread)):
            log.warning("Slack got the summary, but not all of its thread: %s", error)
        return None

    def upload(self, files: Mapping[str, str]) -> None:
        uploads = [{"filename": name, "title": name, "content": text} for name, text in files.items() if text]
        if uploads and (place := self.place):
            self._slack.call(
                lambda web: web.files_upload_v2(channel=place.channel, thread_ts=place.ts, file_uploads=uploads)
            )

    def _put(self, report: Report, remark: Remark | None) -> bool:
        """True if it edited the message that was there."""
        try:
            return self._post_or_edit(render(report, self._settings.mention, remark))
        except SlackFailure as failure:
            if failure.error not in _BAD_MESSAGE and failure.status not in (400, 413):
                raise
            return self._post_or_edit(render_short(report, self._settings.mention, remark))

    def _post_or_edit(self, message: Message) -> bool:
        if place := self.place:
            try:
                # Without `blocks`, even empty ones, Slack would keep the old.
                edit: dict[str, Any] = {"text": message.text, "blocks": list(message.blocks)}
                self._slack.call(
                    lambda web: web.chat_update(channel=place.channel, ts=place.ts, **edit), is_idempotent=True
                )
                return True
            except SlackFailure as failure:
                if failure.error not in _CANNOT_EDIT:
                    raise
        answer = self._slack.send(message)
        self.place = PostedMessage(answer["channel"], answer["ts"]) if "ts" in answer else None
        return False

    def _reply(self, message: Message, **options: Any) -> None:
        assert self.place
        self._slack.send(message, thread_ts=self.place.ts, **options)

    def test(self) -> str | None:
        error = _attempt(partial(self._post_or_edit, Message("rankmedic can post here. This is a test.")))
        return error or _attempt(partial(self.upload, {"test.log": "rankmedic can attach logs here."}))


def _attempt(send: Callable[[], object]) -> str | None:
    try:
        send()
    except SlackFailure as failure:
        return str(failure)
    return None
