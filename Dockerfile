# The runner image: infersweep, aiperf and lm_eval, and the services that engine images lack.
FROM python:3.11-slim-trixie
RUN apt-get update \
    && apt-get install --yes --no-install-recommends etcd-server nats-server nginx-light \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[mocker]' \
    && pip install --no-cache-dir --constraint /src/constraints.txt --no-deps ai-dynamo ai-dynamo-runtime \
    && rm -rf /src
