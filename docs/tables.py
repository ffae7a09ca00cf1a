"""The reference's tables, made from the code. `make docs` has Cog put them into the pages."""

import argparse
from collections.abc import Iterable

from controlplane.cli.main import COMMANDS, command_parser
from controlplane.insight.wording import WORDING
from controlplane.runtime.settings.table import SWITCH, TABLE, Setting
from controlplane.server.metrics.table import FAMILIES
from controlplane.telemetry.series import Family

_SETTINGS = {setting.flag for setting in TABLE}


def settings() -> None:
    _table(
        ("Setting", "Value", "Default", "Meaning"),
        ((f"`{each.key}`", _value(each), _default(each), _sentence(each.help)) for each in TABLE),
    )


def metrics() -> None:
    _table(("Metric", "Labels", "Meaning"), map(_metric, FAMILIES))


def reasons() -> None:
    _table(
        ("Reason", "Meaning", "What usually helps"),
        ((f"`{reason}`", wording.summary, wording.advice) for reason, wording in WORDING.items()),
    )


def flags() -> None:
    """Print each command's own flags, and then those by which many reach Rouse."""
    shared: list[argparse.Action] = []
    for command, summary in COMMANDS.items():
        groups = {group.title: group._group_actions for group in command_parser(command)._action_groups}
        reaching = groups.pop("reaching Rouse", [])
        shared = max(shared, reaching, key=len)
        actions = [action for group in groups.values() for action in group if action.dest != "help"]
        given = [each.option_strings[0] for each in actions if _is_setting(each)]
        print(f"## {command}\n\n{_sentence(summary)}.")
        if reaching:
            print("It takes the flags for [reaching Rouse](#reaching-rouse).")
        if given:
            listed = "all" if len(given) == len(TABLE) else ", ".join(f"`{flag}`" for flag in given)
            print(f"Of the [settings](configuration.md#settings) it takes {listed}.")
        print()
        _flags([each for each in actions if not _is_setting(each)])
    print("## Reaching Rouse\n")
    _flags(shared)


def _is_setting(action: argparse.Action) -> bool:
    return isinstance(action, argparse._AppendAction) and not _SETTINGS.isdisjoint(action.option_strings)


def _flags(actions: list[argparse.Action]) -> None:
    if actions:
        _table(("Argument", "Meaning"), ((_spelling(each), _sentence(each.help or "")) for each in actions))
        print()


def _spelling(action: argparse.Action) -> str:
    value = "|".join(map(str, action.choices)) if action.choices else str(action.metavar or action.dest.upper())
    return "`" + f"{', '.join(action.option_strings)} {'' if action.nargs == 0 else value}".strip() + "`"


def _value(setting: Setting) -> str:
    return f"`{setting.form.metavar}`" + (", a list" if setting.repeats_as else "")


def _default(setting: Setting) -> str:
    if setting.default in (None, (), ""):
        return ""
    shown = setting.show(setting.default)
    text = ",".join(shown) if isinstance(shown, list) else str(shown)
    return f"`{text.lower() if setting.form is SWITCH else text}`"


def _metric(family: Family) -> tuple[str, ...]:
    return f"`{family.prefix}{family.name}`", ", ".join(family.labels), family.description


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |")
