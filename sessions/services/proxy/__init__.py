"""One exchange with a provider: recognising its session, preparing the request, recording the reply."""
