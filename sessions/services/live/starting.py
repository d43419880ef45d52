"""What becomes of a request that comes through the gateway: it is recorded, or only shown the surface."""

from sessions.models import Request
from sessions.protocols.clients import Client
from sessions.protocols.wire import Endpoint, Wire
from sessions.services.archive import events
from sessions.services.live.arrivals import Arrival
from sessions.services.live.exchange import Exchange
from sessions.services.users.people import Caller


def begin(
    caller: Caller, wire: Wire, endpoint: Endpoint, upstream: str, body: bytes, client: Client
) -> tuple[Exchange | None, bytes]:
    """The exchange, if the reply is to be recorded, and the body to send. Raises Malformed."""
    envelope, exchange = wire.split(body), None
    try:
        exchange = Exchange(Arrival(caller, wire, upstream, envelope, client))
        if endpoint == "view" or envelope.max_output == 1 or client.errand:  # one token of output only warms the cache
            exchange.view()
            if endpoint == "view" and not exchange.arrival.own_tools:  # such an endpoint may not take tools at all
                exchange.tools = {}
            return None, exchange.body
        exchange.open()
        return exchange, exchange.body
    except Exception as error:  # no surface can be built, so the client's own request is the best there is
        events.log_fault(exchange.session_id if exchange else None, None, error, "request")
        if exchange:
            exchange.close(Request.BROKEN)
        return None, body
