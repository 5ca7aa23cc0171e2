FROM python:3.13-slim-bookworm
WORKDIR /app
RUN useradd --create-home clerk && useradd auditor \
    && echo "the safe opens at noon" > notes.txt && chown -R clerk /app
