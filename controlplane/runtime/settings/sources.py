"""Flags, variables and the file, merged in that order of precedence."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from controlplane.runtime.errors import UserError, suggest
from controlplane.runtime.settings.file import FileValue, read_file
from controlplane.runtime.settings.table import FILE, SWITCH, TABLE, Setting, Settings
from controlplane.runtime.settings.values import parse_instance

if TYPE_CHECKING:
    from watchers.kueue_config import KueueConfig

_T = TypeVar("_T")

CONFIG = Setting("config", None, FILE, "a YAML file of settings, whose keys are these flags' names")

_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT_[0-9]+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?)")


def add_flags(parser: argparse.ArgumentParser, only: Collection[str] = ()) -> None:
    """Give a command the flags of all settings, or only of the fields named."""
    for setting in (CONFIG, *(each for each in TABLE if not only or each.field in only)):
        form = setting.form
        how: dict[str, Any] = {"nargs": "?", "const": "true"} if form is SWITCH else {}
        parser.add_argument(
            setting.flag, dest=setting.field, action="append", metavar=form.metavar, help=_help(setting), **how
        )


def load(
    options: argparse.Namespace, environment: Mapping[str, str] = os.environ, kueue: "KueueConfig | None" = None
) -> Settings:
    """Read the settings that `add_flags` gave this command, over those of Kueue's Configuration and the defaults."""
    _check_variables(environment)
    config = _given(CONFIG, options, environment)
    in_file = read_file(_parse(CONFIG, config)) if config else {}
    given = {
        setting: written
        for setting in TABLE
        if hasattr(options, setting.field)
        and (written := _given(setting, options, environment) or in_file.get(setting.key))
    }
    chosen = {setting.field: _parse(setting, written) for setting, written in given.items()}
    if kueue := _read_kueue_config(chosen["kueue_config"]) if "kueue_config" in chosen else kueue:
        chosen = dict(kueue.settings) | {"quota_rules": kueue.rules} | chosen
    settings = Settings(**chosen)
    origins = {setting.field: written.origin for setting, written in given.items()}
    _check_instance(settings, origins)
    _check_redis(settings, origins)
    if (
        settings.manage_jobs_without_queue_name
        and hasattr(options, "webhook_listen")
        and not (settings.webhook_listen or settings.dry_run)
    ):
        raise UserError(
            "manage-jobs-without-queue-name needs the webhook, which suspends such work; set webhook-listen"
        )
    return settings


def parse_flag(flag: str, text: str, parse: Callable[[str], _T]) -> _T:
    """Parse a command's own flag, which is no setting."""
    try:
        return parse(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}") from None


def _read_kueue_config(path: Path) -> "KueueConfig":
    from watchers.kueue_config import find_configuration, read_configuration  # Few commands need the readers.
    from watchers.manifests import ManifestError, read_paths

    try:
        if (document := find_configuration(read_paths([path]))) is None:
            raise UserError(f"{path}: holds neither Kueue's Configuration nor its ConfigMap")
        config = read_configuration(document)
    except ManifestError as error:
        raise UserError(str(error)) from None
    for note in config.notes:
        print(f"{path}: {note}", file=sys.stderr)
    return config


def _help(setting: Setting) -> str:
    if setting.repeats_as:
        assert isinstance(setting.default, tuple)
        return f"{setting.help}; may be repeated (default: {', '.join(map(str, setting.default)) or 'none'})"
    return setting.help + (f" (default: {setting.show(setting.default)})" if setting.default else "")


def _check_variables(environment: Mapping[str, str]) -> None:
    # The last is for the commands that ask a running Rouse.
    known = [*(setting.variable for setting in (CONFIG, *TABLE)), "ROUSE_URL"]
    for name, value in environment.items():
        if name.startswith("ROUSE_") and name not in known and not _set_by_kubelet(name, value):
            raise UserError(f"unknown variable {name}; {suggest(name, known)}")


def _set_by_kubelet(name: str, value: str) -> bool:
    """Return whether the kubelet has set this variable.

    Each Service in a pod's namespace adds variables that start with its name, such as rouse or rouse-redis."""
    is_link = name.endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://"))
    return is_link or bool(_SERVICE_LINK.fullmatch(name))


def _given(setting: Setting, options: argparse.Namespace, environment: Mapping[str, str]) -> FileValue | None:
    if texts := getattr(options, setting.field):
        return FileValue(setting.flag, texts if setting.repeats_as else texts[-1:])
    # Templates render a value that is not set as an empty variable.
    if text := environment.get(setting.variable, "").strip():
        return FileValue(setting.variable, [text])
    return None


def _parse(setting: Setting, given: FileValue) -> Any:
    repeats = setting.repeats_as
    texts = [part.strip() for text in given.texts for part in (text.split(",") if repeats else [text])]
    if not texts and setting.default == ():
        return ()
    if not texts or not all(texts):
        raise UserError(f"{given.origin}: the value is empty")
    if len(texts) > 1 and not repeats:
        raise UserError(f"{given.origin}: takes one value, not a list")
    if not all(text.isprintable() for text in texts):
        raise UserError(f"{given.origin}: the value holds a line break or an invisible character")
    try:
        parsed = [setting.form.parse(text) for text in texts]
    except ValueError as error:
        raise UserError(f"{given.origin}: {error}") from None
    if repeats:
        return tuple(dict.fromkeys(parsed))
    return given.folder / parsed[0] if isinstance(parsed[0], Path) else parsed[0]


def _check_instance(settings: Settings, origins: Mapping[str, str]) -> None:
    try:
        parse_instance(settings.instance)
    except ValueError as error:
        raise UserError(f"{origins['scheduler_names']}: give --instance as well, because {error}") from None


def _check_redis(settings: Settings, origins: Mapping[str, str]) -> None:
    if not settings.redis_url:
        if settings.redis_password_file:
            raise UserError(f"{origins['redis_password_file']}: has no use without --redis-url")
        return
    from cache.redis.client import open_redis  # Slow to import, and most commands never need it.

    try:
        open_redis(settings.redis_url, settings.redis_password_file)
    except ValueError as error:
        places = " with ".join(origins[field] for field in ("redis_url", "redis_password_file") if field in origins)
        raise UserError(f"{places}: {error}") from None
