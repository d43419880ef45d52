FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/foldctl \
    && /opt/foldctl/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source

FROM python:3.13-slim
RUN useradd --system --uid 10001 --user-group --home-dir /data foldctl \
    && install --directory --owner foldctl --group foldctl --mode 700 /data
COPY --from=build /opt/foldctl /opt/foldctl
ENV PATH=/opt/foldctl/bin:$PATH FOLDCTL_HOME=/data PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8750
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8750); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["foldctl", "serve", "--host", "0.0.0.0"]
