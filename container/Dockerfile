# An image for `bert-zoo serve`. From the repository's root:
#
#   docker build --file container/Dockerfile --tag bert-zoo .
FROM python:3.12-slim

RUN useradd --uid 10001 --create-home server
COPY pyproject.toml README.md LICENSE /opt/bert-zoo/
COPY keras_bert_zoo /opt/bert-zoo/keras_bert_zoo
COPY configs /opt/bert-zoo/configs
RUN python -m pip install --no-cache-dir /opt/bert-zoo
COPY container/entry-point /opt/bert-zoo/entry-point

# By its number, which lets Kubernetes check runAsNonRoot.
USER 10001
EXPOSE 8501 8080
ENTRYPOINT ["sh", "/opt/bert-zoo/entry-point"]
