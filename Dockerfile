FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY rabbitmq rabbitmq
COPY topology topology
COPY service service
RUN python -m venv /opt/inturn && /opt/inturn/bin/pip install --no-cache-dir '.[postgres]'

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home inturn
COPY --from=build /opt/inturn /opt/inturn
WORKDIR /app
# Your own jobs go here in place of the examples.
COPY examples examples
ENV PATH=/opt/inturn/bin:$PATH PYTHONPATH=/app PYTHONUNBUFFERED=1
# By number, so that Kubernetes can check runAsNonRoot.
USER 10001
CMD ["inturn", "worker", "examples.firmware:app", "--host", "0.0.0.0", "--port", "9100"]
