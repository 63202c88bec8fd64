"""The route that tells a caller what it may do."""

from fastapi import APIRouter, Request

from inturn.http.auth import TOKEN
from inturn.http.routing import GuardedRoute
from inturn.http.tokens import Token

router = APIRouter(prefix="/v1", tags=["Operating"], route_class=GuardedRoute)


@router.get("/token")
async def show_token(request: Request) -> Token:
    """The name and rights of the token that this call was made with."""
    token: Token = request.scope[TOKEN]
    return token
