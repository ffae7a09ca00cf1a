"""`rouse crds`: print the definitions, or create the missing ones."""

import argparse
import asyncio
from typing import Any

import yaml

from controlplane.kube.crds.install import foreign_definitions, install, shadowed_by
from controlplane.kube.crds.schema import Definition
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Settings
from controlplane.runtime.settings.sources import add_flags, load
from watchers.api.protocol import ApiError


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Schemas share parts, which read better written out than as anchors."""
        return True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--apply", action="store_true", help="create the missing ones, and wait until all are served")
    parser.add_argument("--all", action="store_true", help="also those that would hide another kind from kubectl")
    add_flags(parser, only=("kubeconfig", "context"))


def run(options: argparse.Namespace) -> int:
    if options.apply:
        asyncio.run(_apply(load(options), every=options.all))
    else:
        manifests = [definition.manifest() for definition in DEFINITIONS]
        print(yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120), end="")
    return 0


async def _apply(settings: Settings, *, every: bool) -> None:
    from watchers.api.client import connect  # Slow to import, and printing does not need it.

    async with connect(kubeconfig=settings.kubeconfig, context=settings.context) as api:
        try:
            foreign = [] if every else await foreign_definitions(api)
        except ApiError as error:
            raise UserError(f"cannot list the CustomResourceDefinitions: {error}") from None

        async def attempt(definition: Definition) -> str:
            if shadowing := shadowed_by(definition, foreign):
                return f"left out, since {shadowing}; --all creates it"
            return await install(api, definition)

        outcomes = await asyncio.gather(*map(attempt, DEFINITIONS), return_exceptions=True)
    for definition, outcome in zip(DEFINITIONS, outcomes, strict=True):
        if isinstance(outcome, str):
            print(definition.name, outcome)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
