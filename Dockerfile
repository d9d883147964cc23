# The runner image: infersweep, aiperf and lm_eval, and the services that engine images lack.
# On arm64, aiperf's crick has no wheel and has to be compiled.
FROM python:3.11-slim-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential
RUN python -m venv /opt/infersweep
ENV PATH=/opt/infersweep/bin:$PATH
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[mocker]' \
    && pip install --no-cache-dir --constraint /src/constraints.txt --no-deps ai-dynamo ai-dynamo-runtime

FROM python:3.11-slim-trixie
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server nats-server nginx-light \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/infersweep /opt/infersweep
ENV PATH=/opt/infersweep/bin:$PATH
