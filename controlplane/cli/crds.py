"""`rouse crds`: print the definitions, or create the missing ones."""

import argparse
import asyncio
from typing import Any

import yaml

from controlplane.kube.crds.install import install
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.runtime.settings import Settings
from controlplane.runtime.settings.sources import add_flags, load


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        """Schemas share parts, which read better written out than as anchors."""
        return True


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--apply", action="store_true", help="create the missing ones, and wait until all are served")
    add_flags(parser, only=("kubeconfig", "context"))


def run(options: argparse.Namespace) -> int:
    if options.apply:
        asyncio.run(_apply(load(options)))
    else:
        manifests = [definition.manifest() for definition in DEFINITIONS]
        print(yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120), end="")
    return 0


async def _apply(settings: Settings) -> None:
    from watchers.api.client import connect  # Slow to import, and printing does not need it.

    async with connect(kubeconfig=settings.kubeconfig, context=settings.context) as api:
        attempts = (install(api, definition) for definition in DEFINITIONS)
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    for definition, outcome in zip(DEFINITIONS, outcomes, strict=True):
        if isinstance(outcome, str):
            print(definition.name, outcome)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
