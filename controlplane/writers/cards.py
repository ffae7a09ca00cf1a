"""GPUs card by card."""

from cache.model.claim import Claim
from cache.view.view import View
from watchers.api.protocol import Api


def annotations(view: View, claim: Claim) -> dict[str, str]:
    return {}


async def prepare(api: Api, view: View, claim: Claim) -> bool:
    return True
